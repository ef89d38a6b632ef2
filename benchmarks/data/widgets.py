"""A custom resource of the usual shape: a spec, conditions, and an operator that owns them."""

import random

from benchmarks.data.parts import WORDS, digest, managed, suffix, timestamp, uid

GROUP = "bench.example.com"
API_VERSION = f"{GROUP}/v1"


def widget_name(number: int) -> str:
    return f"{WORDS[number % len(WORDS)]}-{number}"


def widget(number: int, namespace: str) -> dict:
    rng = random.Random(f"widget {number}")
    created = rng.randrange(90 * 86_400)
    labels = {"tier": rng.choice(("gold", "silver", "bronze")), "owner": rng.choice(WORDS)}
    spec = {
        "replicas": rng.randint(1, 9),
        "storage": {"class": rng.choice(("ssd", "standard")), "size": f"{rng.randint(1, 500)}Gi"},
        "backup": {"schedule": f"{rng.randrange(60)} {rng.randrange(24)} * * *", "keep": rng.randint(3, 30)},
        "settings": {f"{word}.endpoint": suffix(rng, 16) for word in rng.sample(WORDS, rng.randint(3, 12))},
    }
    conditions = [
        {
            "type": name,
            "status": "True",
            "reason": "Reconciled",
            "message": f"{spec['replicas']} replicas are at revision {suffix(rng, 10)}",
            "lastTransitionTime": timestamp(created + rng.randrange(600)),
        }
        for name in ("Available", "BackedUp", "Ready")
    ]
    status = {"observedGeneration": 1, "configHash": digest(rng), "conditions": conditions}
    metadata = {
        "name": widget_name(number),
        "namespace": namespace,
        "uid": uid(rng),
        "generation": 1,
        "creationTimestamp": timestamp(created),
        "labels": labels,
        "managedFields": [
            managed("helm", API_VERSION, created, {"metadata": {"labels": labels}, "spec": spec}),
            managed("widget-operator", API_VERSION, created + 600, {"status": status}),
        ],
    }
    return {"apiVersion": API_VERSION, "kind": "Widget", "metadata": metadata, "spec": spec, "status": status}
