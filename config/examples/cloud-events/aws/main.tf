# Sends the changes that CloudTrail records in one region to an SQS queue for undrift.
#
# EventBridge gets these records only while the account has a trail that logs management events.
# IAM, CloudFront and Route 53 log in us-east-1, so apply this there too.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 6.0" }
  }
}

variable "name" {
  type    = string
  default = "undrift-cloud-events"
}

resource "aws_sqs_queue" "records" {
  name = var.name
  # After an hour, a periodic check has found whatever a record could tell of.
  message_retention_seconds = 3600
  sqs_managed_sse_enabled   = true
  policy                    = data.aws_iam_policy_document.send.json
}

data "aws_caller_identity" "current" {}

data "aws_partition" "current" {}

data "aws_region" "current" {}

locals {
  # The queue's own policy cannot refer to the queue.
  queue_arn = provider::aws::arn_build(
    data.aws_partition.current.partition,
    "sqs",
    data.aws_region.current.region,
    data.aws_caller_identity.current.account_id,
    var.name,
  )
}

resource "aws_cloudwatch_event_rule" "changes" {
  name = var.name
  event_pattern = jsonencode({
    detail-type = ["AWS API Call via CloudTrail"]
  })
}

resource "aws_cloudwatch_event_target" "queue" {
  rule = aws_cloudwatch_event_rule.changes.name
  arn  = aws_sqs_queue.records.arn
}

# Only the rule may send, so that nobody else can put a name on a change.
data "aws_iam_policy_document" "send" {
  statement {
    actions   = ["sqs:SendMessage"]
    resources = [local.queue_arn]
    principals {
      type        = "Service"
      identifiers = ["events.amazonaws.com"]
    }
    condition {
      test     = "ArnEquals"
      variable = "aws:SourceArn"
      values   = [aws_cloudwatch_event_rule.changes.arn]
    }
  }
}

data "aws_iam_policy_document" "receive" {
  statement {
    actions   = ["sqs:ReceiveMessage", "sqs:DeleteMessage"]
    resources = [aws_sqs_queue.records.arn]
  }
}

output "queue_url" {
  description = "For sqs.queueUrl in undrift.yaml."
  value       = aws_sqs_queue.records.url
}

output "daemon_policy" {
  description = "For the role that the daemon runs as."
  value       = data.aws_iam_policy_document.receive.json
}
