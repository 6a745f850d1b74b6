from typing import Any

from django.db import migrations, models


class OnEveryDatabase(migrations.operations.base.Operation):
    """Changes the outbox table, and first creates it where a router has kept it out.

    A job commits with a transaction only if its row is in that transaction's database, and Django's
    own operations skip a database that the routers do not allow.
    """

    reduces_to_sql = False

    def __init__(self, *changes: migrations.AddField | migrations.AlterField) -> None:
        self.changes = changes

    def describe(self) -> str:
        return "Change the outbox table, on every database"

    def state_forwards(self, app_label: str, state: Any) -> None:
        for change in self.changes:
            change.state_forwards(app_label, state)

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any
    ) -> None:
        model = to_state.apps.get_model(app_label, "OutboxRow")
        if model._meta.db_table not in schema_editor.connection.introspection.table_names():
            schema_editor.create_model(model)
            return
        for change, before, after in self._steps(app_label, from_state):
            field = after._meta.get_field(change.name)
            if isinstance(change, migrations.AddField):
                schema_editor.add_field(before, field)
            else:
                schema_editor.alter_field(before, before._meta.get_field(change.name), field)

    def database_backwards(
        self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any
    ) -> None:
        # The previous release would send a row whose other transactions have rolled back.
        model = from_state.apps.get_model(app_label, "OutboxRow")
        rows = model.objects.using(schema_editor.connection.alias)
        rows.filter(models.Q(record="") | models.Q(awaits__isnull=False)).delete()
        for change, before, after in reversed(self._steps(app_label, to_state)):
            field = after._meta.get_field(change.name)
            if isinstance(change, migrations.AddField):
                schema_editor.remove_field(after, field)
            else:
                schema_editor.alter_field(after, field, before._meta.get_field(change.name))

    def _steps(self, app_label: str, state: Any) -> list[tuple[Any, Any, Any]]:
        """Return each change, with the model before and after it."""
        steps = []
        for change in self.changes:
            before = state.apps.get_model(app_label, "OutboxRow")
            state = state.clone()
            change.state_forwards(app_label, state)
            steps.append((change, before, state.apps.get_model(app_label, "OutboxRow")))
        return steps


class Migration(migrations.Migration):
    dependencies = (("nextcall", "0001_initial"),)

    # Every column may be NULL, so the rows that are already stored need no new values.
    operations = (
        OnEveryDatabase(
            migrations.AlterField("OutboxRow", "error", models.TextField(null=True)),
            migrations.AddField(
                "OutboxRow", "batch", models.CharField(db_index=True, max_length=32, null=True)
            ),
            migrations.AddField("OutboxRow", "claimed_at", models.FloatField(null=True)),
            migrations.AddField("OutboxRow", "checkpoint", models.TextField(null=True)),
            migrations.AddField("OutboxRow", "awaits", models.TextField(null=True)),
        ),
    )
