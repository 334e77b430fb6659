/* The one table through which the runtime knows the modules. */
#include "runtime/host/module.h"

const struct module *const modules[] = {
    NULL,
};
