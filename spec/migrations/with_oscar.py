"""Applies django-oscar's migrations one at a time, and writes to the tables after each.

Usage: with_oscar.py DATABASE, which is a Postgres URL or the path of a SQLite file. It prints each migration's name.
"""
import datetime
import decimal
import itertools
import sys
import urllib.parse
import uuid

import django
import oscar
import oscar.defaults
from django.conf import settings
from django.db import IntegrityError, connection, transaction
from django.db.migrations import AddField
from django.db.migrations.executor import MigrationExecutor

serial = itertools.count(1)
EPOCH = datetime.datetime(2024, 1, 1, tzinfo=datetime.timezone.utc)

# By the end of a field's internal type. Any other gets text. No value repeats, so later unique constraints hold.
VALUES = {
    "BooleanField": lambda n: n % 2 == 0,
    "IntegerField": lambda n: n % 30000,
    "FloatField": lambda n: n / 10,
    "DecimalField": lambda n: decimal.Decimal(n % 900) / 100,
    "DateTimeField": lambda n: EPOCH + datetime.timedelta(seconds=n * 1.001),
    "DateField": lambda n: EPOCH.date() + datetime.timedelta(days=n),
    "JSONField": lambda n: {"n": n},
    "UUIDField": lambda n: uuid.UUID(int=n),
}


def configure(database):
    url = urllib.parse.urlsplit(database)
    if url.scheme:
        default = {"ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:], "USER": url.username,
                   "HOST": url.hostname, "PORT": url.port}
    else:
        default = {"ENGINE": "django.db.backends.sqlite3", "NAME": database,
                   "OPTIONS": {"timeout": 30, "transaction_mode": "IMMEDIATE"}}
    settings.configure(
        DATABASES={"default": default},
        INSTALLED_APPS=oscar.INSTALLED_APPS,
        HAYSTACK_CONNECTIONS={"default": {"ENGINE": "haystack.backends.simple_backend.SimpleEngine"}},
        SITE_ID=1,
        **{name: value for name, value in vars(oscar.defaults).items() if name.isupper()},
    )
    django.setup()


def value_for(field):
    n = next(serial)
    if field.is_relation:
        return field.related_model._base_manager.order_by("pk").last()
    if field.choices and isinstance(field.flatchoices[0][0], str):
        return field.flatchoices[n % len(field.flatchoices)][0]
    for ending, make in VALUES.items():
        if field.get_internal_type().endswith(ending):
            return make(n)
    if field.name == "value":
        return str(n)  # a later migration takes these for JSON
    return f"é{n:03x}"[-(field.max_length or 9):]


def write(model):
    """Inserts a row and updates the first. A row whose parent is missing, or that repeats a unique pair, is left out."""
    rows = model._base_manager
    fields = [field for field in model._meta.concrete_fields if not field.get_internal_type().endswith("AutoField")]
    try:
        with transaction.atomic():
            rows.bulk_create([model(**{field.name: value_for(field) for field in fields})])
            changes = {field.name: value_for(field) for field in fields if not (field.is_relation or field.primary_key)}
            rows.filter(pk=rows.order_by("pk").first().pk).update(**changes)
    except IntegrityError:
        pass


def write_all(state, app_label=None):
    tables = connection.introspection.table_names()
    for model in state.apps.get_models(include_auto_created=True):
        if model._meta.db_table in tables and app_label in (None, model._meta.app_label):
            write(model)


def needs_empty(migration):
    """The models on which a migration fails if they have rows, with or without moontail."""
    if migration.name == "0005_regenerate_user_address_hashes":
        yield "useraddress"  # it reads each row through today's model
    for operation in migration.operations:
        if isinstance(operation, AddField) and operation.field.is_relation:
            if not (operation.field.null or operation.field.many_to_many or operation.field.has_default()):
                yield operation.model_name_lower


def main():
    configure(sys.argv[1])
    executor = MigrationExecutor(connection)
    executor.recorder.ensure_schema()
    state = executor._create_project_state()
    for migration, _ in executor.migration_plan(executor.loader.graph.leaf_nodes()):
        for name in needs_empty(migration):
            if (migration.app_label, name) in state.models:
                state.apps.get_model(migration.app_label, name)._base_manager.all().delete()
        state = executor.apply_migration(state, migration)
        write_all(state, migration.app_label)
        print(migration, flush=True)
    for _ in range(3):  # a table gets its first row only after its parents have theirs
        write_all(state)


main()
