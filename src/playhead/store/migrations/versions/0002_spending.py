"""What each machine of a fleet has spent."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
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
