"""Usage: with_django.py FILE FIRST LAST. Applies those migrations of a shop, and writes through the ORM after each."""
import sys

import django
from django.conf import settings

settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1]}})
django.setup()

from django.db import connection, migrations as m, models as f
from django.db.migrations.state import ProjectState


def key():
    return ("id", f.AutoField(primary_key=True))


HISTORY = [
    [
        m.CreateModel("Customer", [key(), ("name", f.CharField(max_length=20)), ("nick", f.TextField(null=True)),
                                   ("photo", f.BinaryField(null=True)), ("age", f.IntegerField(null=True))]),
        m.CreateModel("Order", [key(), ("customer", f.ForeignKey("shop.Customer", f.CASCADE)),
                                ("note", f.TextField(null=True)), ("total", f.IntegerField(default=1))]),
        m.AlterUniqueTogether("Order", {("customer", "note")}),
    ],
    [m.AddField("Customer", "city", f.TextField(null=True))],
    [m.RemoveField("Customer", "age")],
    [m.RenameField("Customer", "nick", "alias")],
    [m.RemoveField("Customer", "alias"), m.AlterUniqueTogether("Order", set()), m.RemoveField("Order", "note")],
    [m.AddField("Customer", "active", f.BooleanField(default=True))],
    [m.AlterField("Order", "total", f.FloatField(default=2.5))],
    [m.RenameModel("Order", "Purchase"), m.CreateModel("Tag", [key(), ("name", f.TextField(null=True))])],
    [m.RunSQL("UPDATE shop_customer SET city = upper(name)"), m.DeleteModel("Tag")],
]


def write(state, step):
    customers = state.apps.get_model("shop", "Customer").objects
    orders = state.apps.get_model("shop", "Order" if ("shop", "order") in state.models else "Purchase").objects
    for name in ("kept", "removed"):
        orders.create(customer=customers.create(name=f"{name} {step}", photo=b"\x00\xff"))
    orders.update(total=f.F("total") + 1)
    customers.filter(name=f"removed {step - 1}").delete()


state = ProjectState()
for step, operations in enumerate(HISTORY[:int(sys.argv[3])], 1):
    migration = m.Migration(str(step), "shop")
    migration.operations = operations
    if step < int(sys.argv[2]):
        state = migration.mutate_state(state)
        continue
    with connection.schema_editor() as editor:
        state = migration.apply(state, editor)
    write(state, step)
