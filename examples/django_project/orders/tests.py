"""These need no server: run `python manage.py test`."""

from django.test import TestCase
from mysite.background import app

from orders.models import Order
from orders.tasks import share_of


class Orders(TestCase):
    def setUp(self):
        self.jobs = self.enterContext(app.testing())

    def test_an_order_is_confirmed_in_the_background(self):
        self.client.post("/orders/tea")
        self.assertEqual([call.name for call in self.jobs.added], ["confirm", "count_sale"])
        self.jobs.advance()
        self.assertTrue(Order.objects.get().confirmed)

    def test_a_rolled_back_order_adds_nothing(self):
        with self.assertLogs("django.request"):
            self.client.post("/orders/unicorn")
        self.assertEqual(self.jobs.added, [])

    def test_a_task_has_a_result(self):
        Order.objects.create(item="tea")
        result = share_of.enqueue("tea")
        self.jobs.advance()
        result.refresh()
        self.assertEqual(result.return_value, 1)
