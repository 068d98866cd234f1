"""What the fork server loads once, so that no worker has to: making a client takes a tenth of a second."""

from runbell.aws.clients import Clients
from runbell.dev.loopback import direct

clients = Clients()
for service in ("dynamodb", "sqs"):
    direct(clients(service))
