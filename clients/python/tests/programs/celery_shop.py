"""A Celery worker that gives itself five tasks."""

import shop
from celery import Celery, signals

app = Celery(broker="memory://", broker_transport_options={"polling_interval": 0.01})
sell = app.task(name="sell")(shop.sell)


@signals.worker_ready.connect
def send_tasks(**_):
    for _ in range(5):
        sell.delay()
