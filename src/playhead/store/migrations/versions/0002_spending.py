"""What each machine of a fleet has spent."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    summarised = sa.text("summary IS NOT NULL")
    op.create_table(
        "remains",
        sa.Column("id", TEXT, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Column("summary", sa.LargeBinary),
        sa.Index("ix_remains_summarised", "id", sqlite_where=summarised, postgresql_where=summarised),
    )
    op.create_table(
        "withheld",
        sa.Column("id", TEXT, primary_key=True),
        sa.Column("started", sa.BigInteger, nullable=False, index=True),
        sa.Column("traits", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "spending",
        sa.Column("account", TEXT, primary_key=True),
        sa.Column("ledger", TEXT, primary_key=True),
        sa.Column("holder", TEXT, primary_key=True),
        sa.Column("charges", sa.BigInteger, nullable=False),
        sa.Column("recorded", sa.Text, nullable=False),
        sa.Column("estimated", sa.Text, nullable=False),
        sa.Column("updated", sa.Double, nullable=False),
        sa.Index("ix_spending_account_updated", "account", "updated"),
    )
