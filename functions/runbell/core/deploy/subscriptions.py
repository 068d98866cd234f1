"""Email subscriptions to the alert topic: each person gets their own alerts, and one address gets all."""

import json

from runbell.core.store import catalog
from runbell.core.store.engine import Engine

Filters = dict[str, dict[str, list[str]]]
"""SNS filter policies by address. An empty one lets everything through."""


def wanted(engine: Engine, everything: str) -> Filters:
    """What the stored definitions ask for, with `everything` as the address that gets all."""
    stored = engine.table.get_many(map(catalog.workspace_key, catalog.workspaces(engine))).values()
    people = (address for item in stored for address in catalog.definition(item)["people"])
    return {address: {"owner": [address]} for address in people} | ({everything: {}} if everything else {})


def change(engine: Engine, before: Filters, after: Filters) -> None:
    """A subscription that is not as `before` says was made by someone else, and is left as it is."""
    sns, topic = engine.clients("sns"), engine.settings["RUNBELL_TOPIC"]
    pages = sns.get_paginator("list_subscriptions_by_topic").paginate(TopicArn=topic)
    emails = pages.search("Subscriptions[?Protocol == 'email' && SubscriptionArn != 'Deleted']")
    existing = {each["Endpoint"]: each["SubscriptionArn"] for each in emails}
    for address, policy in after.items():
        if address not in existing:
            attributes = {"FilterPolicy": json.dumps(policy)} if policy else {}
            sns.subscribe(TopicArn=topic, Protocol="email", Endpoint=address, Attributes=attributes)
    for address, arn in existing.items():
        # Until it is confirmed it has no ARN, and can be neither changed nor removed.
        if not arn.startswith("arn:") or (address not in before and address not in after):
            continue
        attributes = sns.get_subscription_attributes(SubscriptionArn=arn)["Attributes"]
        current = json.loads(attributes.get("FilterPolicy") or "{}")
        if address not in after:
            if current == before[address]:
                sns.unsubscribe(SubscriptionArn=arn)
        elif current != after[address] and (current == before.get(address) or not after[address]):
            setting = {"AttributeName": "FilterPolicy", "AttributeValue": json.dumps(after[address])}
            sns.set_subscription_attributes(SubscriptionArn=arn, **setting)
