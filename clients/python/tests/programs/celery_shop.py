import shop
from celery import Celery

app = Celery(broker=f"redis://127.0.0.1:{shop.PORT}/1")
app.task(name="sell")(shop.sell)

if __name__ == "__main__":
    for _ in range(5):
        app.send_task("sell")
