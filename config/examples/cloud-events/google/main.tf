# Pushes a project's Admin Activity audit logs to undrift, through a log sink and Pub/Sub.

terraform {
  required_providers {
    google = { source = "hashicorp/google" }
  }
}

variable "project" {
  type = string
}

variable "undrift_url" {
  description = "Where Google reaches the daemon, such as https://undrift.example.com."
  type        = string
}

variable "token" {
  description = "The content of the daemon's tokenFile."
  type        = string
  sensitive   = true
}

resource "google_pubsub_topic" "records" {
  project = var.project
  name    = "undrift-cloud-events"
}

resource "google_logging_project_sink" "changes" {
  project                = var.project
  name                   = "undrift-cloud-events"
  destination            = "pubsub.googleapis.com/${google_pubsub_topic.records.id}"
  filter                 = "log_id(\"cloudaudit.googleapis.com/activity\")"
  unique_writer_identity = true
}

resource "google_pubsub_topic_iam_member" "sink" {
  project = var.project
  topic   = google_pubsub_topic.records.name
  role    = "roles/pubsub.publisher"
  member  = google_logging_project_sink.changes.writer_identity
}

resource "google_pubsub_subscription" "undrift" {
  project                    = var.project
  name                       = "undrift-cloud-events"
  topic                      = google_pubsub_topic.records.id
  message_retention_duration = "3600s"

  push_config {
    # Pub/Sub cannot be given a header to send, so the token is in the query.
    push_endpoint = "${var.undrift_url}/hooks/cloud?token=${urlencode(var.token)}"
  }

  expiration_policy {
    ttl = ""
  }
}
