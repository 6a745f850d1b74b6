from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = (
        migrations.CreateModel(
            name="OutboxRow",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("entry", models.CharField(db_index=True, max_length=255)),
                ("record", models.TextField()),
                ("created", models.DateTimeField(auto_now_add=True)),
                ("error", models.TextField(default="")),
            ],
            options={"db_table": "nextcall_outbox"},
        ),
    )
