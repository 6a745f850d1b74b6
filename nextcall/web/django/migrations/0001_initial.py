from django.db import migrations, models

from nextcall.web.django.models import now_by_temporal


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
                ("created", models.DateTimeField(default=now_by_temporal)),
                ("error", models.TextField(default="")),
            ],
            options={"db_table": "nextcall_outbox"},
        ),
    )
