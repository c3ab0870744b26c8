# Pushes a subscription's resource changes to undrift, through Event Grid.
#
# The daemon must be running, since Event Grid asks it for consent when this is applied.

terraform {
  required_providers {
    azurerm = { source = "hashicorp/azurerm" }
  }
}

provider "azurerm" {
  features {}
}

variable "undrift_url" {
  description = "Where Azure reaches the daemon, such as https://undrift.example.com."
  type        = string
}

variable "token" {
  description = "The content of the daemon's tokenFile."
  type        = string
  sensitive   = true
}

data "azurerm_subscription" "current" {}

resource "azurerm_eventgrid_event_subscription" "undrift" {
  name  = "undrift-cloud-events"
  scope = data.azurerm_subscription.current.id
  included_event_types = [
    "Microsoft.Resources.ResourceWriteSuccess",
    "Microsoft.Resources.ResourceDeleteSuccess",
    "Microsoft.Resources.ResourceActionSuccess",
  ]

  webhook_endpoint {
    url = "${var.undrift_url}/hooks/cloud?token=${urlencode(var.token)}"
  }

  retry_policy {
    max_delivery_attempts = 30
    event_time_to_live    = 60
  }
}
