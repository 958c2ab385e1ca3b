output "state_machine_arn" {
  description = "The state machine that runs one execution for each drain."
  value       = aws_cloudformation_stack.this.outputs.StateMachineArn
}

output "campaign_state_machine_arn" {
  description = "The state machine that runs one execution for each campaign."
  value       = aws_cloudformation_stack.this.outputs.CampaignStateMachineArn
}

output "console_link" {
  description = "The drains, in the AWS console."
  value       = aws_cloudformation_stack.this.outputs.ConsoleLink
}

output "topic_arn" {
  description = "Subscribe to hear of failed, blocked and forced drains."
  value       = aws_cloudformation_stack.this.outputs.TopicArn
}

output "dead_letter_queue_url" {
  description = "Events that could not be read or delivered."
  value       = aws_cloudformation_stack.this.outputs.DeadLetterQueueUrl
}

output "hooked_groups" {
  description = "The Auto Scaling groups that had the hook when the settings last changed."
  value       = aws_cloudformation_stack.this.outputs.HookedGroups
}

output "aws_auth_entry" {
  description = "The item for mapRoles, in a cluster whose access is aws-auth."
  value       = aws_cloudformation_stack.this.outputs.AwsAuthEntry
}

output "warnings" {
  description = "Settings that cannot do what they say."
  value       = aws_cloudformation_stack.this.outputs.Warnings
}

output "cluster_role_arn" {
  description = "The identity that clusters see."
  value       = aws_iam_role.cluster_access.arn
}

output "security_group_id" {
  description = "The functions' security group, or null without a network."
  value       = one(aws_security_group.functions[*].id)
}

output "release" {
  description = "The version of node-drainer that is deployed."
  value       = aws_cloudformation_stack.this.outputs.Version
}
