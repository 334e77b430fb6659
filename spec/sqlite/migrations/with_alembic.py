"""Usage: with_alembic.py FILE FIRST LAST. Applies those revisions, and writes after each."""
import sys

import sqlalchemy as sa
from alembic.autogenerate import produce_migrations
from alembic.migration import MigrationContext
from alembic.operations import Operations


def create(op):
    op.create_table("alembic_version", sa.Column("version_num", sa.String(32), primary_key=True))
    op.create_table("users", sa.Column("id", sa.Integer, primary_key=True), sa.Column("name", sa.String(20)),
                    sa.Column("nick", sa.Text), sa.Column("photo", sa.LargeBinary), sa.Column("age", sa.Integer))
    op.create_table("posts", sa.Column("id", sa.Integer, primary_key=True), sa.Column("title", sa.Text),
                    sa.Column("user_id", sa.Integer, sa.ForeignKey("users.id", ondelete="CASCADE")))


def alter_in_place(op):
    op.add_column("users", sa.Column("city", sa.Text, server_default="Oslo"))
    op.alter_column("users", "nick", new_column_name="alias")
    op.drop_column("users", "alias")


def alter_in_batch(op):
    with op.batch_alter_table("users") as batch:
        batch.alter_column("age", type_=sa.Text)
        batch.drop_column("photo")
        batch.create_unique_constraint("one_name", ["name"])


def rename(op):
    op.rename_table("posts", "articles")
    with op.batch_alter_table("articles", recreate="always") as batch:
        batch.alter_column("title", new_column_name="heading")


def autogenerate_filtered(op):
    """With the filter of the manual, the derived revision has nothing to say of moontail's tables."""
    models = sa.MetaData()
    models.reflect(op.get_bind(), only=["users", "articles"])
    options = {"include_name": lambda name, kind, parents: not (name or "").startswith("moontail_")}
    assert produce_migrations(MigrationContext.configure(op.get_bind(), opts=options), models).upgrade_ops.is_empty()


def autogenerate(op):
    """The models lack moontail's tables, so the revision that Alembic derives drops them."""
    models = sa.MetaData()
    models.reflect(op.get_bind(), only=["users", "articles"])
    operations = produce_migrations(op.get_context(), models).upgrade_ops.ops
    assert [operation.table_name[:9] for operation in operations] == ["moontail_"] * 2, operations
    for operation in operations:
        op.invoke(operation)


engine = sa.create_engine("sqlite:///" + sys.argv[1])
HISTORY = [create, alter_in_place, alter_in_batch, rename, autogenerate_filtered, autogenerate]
for step in range(int(sys.argv[2]), int(sys.argv[3]) + 1):
    with engine.begin() as connection:
        HISTORY[step - 1](Operations(MigrationContext.configure(connection)))
    if HISTORY[step - 1] is autogenerate:
        break
    with engine.begin() as connection:
        run = connection.exec_driver_sql
        run("INSERT INTO users (name, age) VALUES (?, 1), (?, 2)", (f"kept {step}", f"removed {step}"))
        run(f"INSERT INTO {'posts' if step < 4 else 'articles'} VALUES (NULL, ?, 1)", (f"step {step}",))
        run("UPDATE users SET age = age + 1")
        run("DELETE FROM users WHERE name = ?", (f"removed {step - 1}",))
