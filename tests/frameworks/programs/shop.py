"""The tools and prompts that the three frameworks' agents share."""

import json

MODEL = "support-model"
FRONT_DESK = "You are the front desk. Pass each customer to the right colleague."
RETURNS = "You handle returns. Look up the order and the policy before you answer."
EXPERT = "You are the policy expert. Search the policy, and answer in your own words."
SCREEN = "Screen the message, and say whether it is about our shop."
SUMMARISE = "Summarise this conversation for a colleague."


def question(order):
    return f"How long do I have to return the desk from order {order}?"


def earlier_chat(order):
    return f"Customer: I bought a desk, order {order}.\nShop: How do you like it?\nCustomer: It is too wide."


def look_up_order(order: str) -> str:
    """Find an order by its number."""
    return json.dumps({"order": order, "item": "desk", "status": "delivered on Monday"})


def search_policy(query: str) -> str:
    """Search the shop's policies."""
    return (
        "Shipping is free on all furniture. Returns are accepted within 30 days of delivery.\n\n"
        "Our winter offer is here. Furniture may be returned within 90 days. Gift wrapping costs nothing."
    )
