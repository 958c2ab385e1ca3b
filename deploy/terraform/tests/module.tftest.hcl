# Needs -var release_dir=FOLDER. The account, the region and the cluster's name are the sandbox's, since
# test/ship deploys what the first run plans.
mock_provider "aws" {
  mock_data "aws_caller_identity" {
    defaults = { account_id = "111122223333" }
  }

  mock_data "aws_partition" {
    defaults = { partition = "aws" }
  }

  mock_resource "aws_iam_role" {
    defaults = { arn = "arn:aws:iam::111122223333:role/platform/drainer/drainer-1" }
  }

  mock_resource "aws_iam_policy" {
    defaults = { arn = "arn:aws:iam::111122223333:policy/decrypt" }
  }

  mock_resource "aws_s3_bucket" {
    defaults = { bucket = "drainer-1", bucket_regional_domain_name = "drainer-1.s3.us-east-1.amazonaws.com" }
  }

  mock_resource "aws_security_group" {
    defaults = { id = "sg-0f" }
  }

  mock_resource "aws_cloudformation_stack" {
    defaults = {
      outputs = {
        StateMachineArn = "machine", CampaignStateMachineArn = "campaigns", ConsoleLink = "link", TopicArn = "topic", DeadLetterQueueUrl = "queue"
        HookedGroups    = "workers", AwsAuthEntry = "entry", Warnings = "None", SecretReaders = "notify,evict", Version = "v1"
      }
    }
  }
}

variables {
  name      = "drainer"
  role_path = "/platform/"
}

run "a_private_cluster_with_its_own_hook" {
  variables {
    clusters             = { main = { name = "sandbox", security_group_id = "sg-0c" } }
    network              = { vpc_id = "vpc-0a", subnet_ids = ["subnet-0a", "subnet-0b"] }
    settings             = { hooks = { name = "from-terraform" }, drain = { timeout = "20m" } }
    permissions_boundary = "arn:aws:iam::111122223333:policy/boundary"
    secret_kms_key_arns  = ["arn:aws:kms:us-east-1:111122223333:key/1"]
    tags                 = { team = "platform" }
  }

  assert {
    condition     = aws_eks_access_entry.this["main"].cluster_name == "sandbox" && aws_eks_access_entry.this["main"].kubernetes_groups == toset(["node-drainer"])
    error_message = "The cluster has no entry in the group node-drainer."
  }

  assert {
    condition     = aws_vpc_security_group_ingress_rule.api_server["main"].referenced_security_group_id == aws_cloudformation_stack.this.parameters.SecurityGroup
    error_message = "The cluster lets in another group than the functions'."
  }

  assert {
    condition     = aws_iam_policy_attachment.decrypt[0].roles == toset(["notify", "evict"])
    error_message = "The roles that read secrets cannot decrypt them."
  }

  assert {
    condition     = contains(keys(aws_s3_object.release), trimprefix(aws_cloudformation_stack.this.template_url, "https://drainer-1.s3.us-east-1.amazonaws.com/"))
    error_message = "The stack's template is not uploaded."
  }

  assert {
    condition     = aws_cloudformation_stack.this.tags == tomap({ team = "platform" }) && aws_iam_role.cluster_access.permissions_boundary == var.permissions_boundary
    error_message = "The tags or the boundary are missing."
  }
}

run "an_observer_of_several_kinds_of_cluster" {
  variables {
    clusters = { prod = {}, legacy = { access = "aws-auth" } }
    settings = { mode = "Observe", clusters = [{ name = "lab", kubeconfigSecret = "lab" }] }
  }

  assert {
    condition     = keys(aws_eks_access_entry.this) == ["prod"] && aws_eks_access_entry.this["prod"].kubernetes_groups == toset(["node-drainer-observer"])
    error_message = "Only prod should have an entry, in the observers' group."
  }

  assert {
    condition     = jsondecode(aws_cloudformation_stack.this.parameters.Settings).clusters[*].name == ["legacy", "prod", "lab"]
    error_message = "A cluster is missing from the settings."
  }

  assert {
    condition     = length(aws_security_group.functions) + length(aws_iam_policy.decrypt) == 0
    error_message = "There is a network or a policy that nobody asked for."
  }

  assert {
    condition     = !contains(values(aws_cloudformation_stack.this.parameters), "")
    error_message = "A parameter is empty, and the provider drops a change to that."
  }
}

run "bad_variables_are_refused" {
  command = plan

  variables {
    name                 = "1st"
    clusters             = { prod = { name = "arn:aws:eks:us-east-1:111122223333:cluster/prod" } }
    settings             = "drain: {timeout: 15m}"
    network              = { vpc_id = "vpc-0a", subnet_ids = [] }
    role_path            = "platform"
    permissions_boundary = "boundary"
    secret_kms_key_arns  = ["alias/secrets"]
  }

  expect_failures = [var.name, var.clusters, var.settings, var.network, var.role_path, var.permissions_boundary, var.secret_kms_key_arns]
}

run "steps_reach_the_stack" {
  variables {
    settings = { steps = { afterDrain = [{ name = "upload", function = "upload-logs" }] } }
  }

  assert {
    condition     = jsondecode(aws_cloudformation_stack.this.parameters.Settings).steps.afterDrain[0].function == "upload-logs"
    error_message = "The step is missing from the settings."
  }
}

run "an_eks_cluster_in_the_settings_is_refused" {
  command = plan

  variables {
    settings = { clusters = [{ name = "prod" }] }
  }

  expect_failures = [var.settings]
}

run "a_network_needs_each_clusters_security_group" {
  command = plan

  variables {
    clusters = { prod = {} }
    network  = { vpc_id = "vpc-0a", subnet_ids = ["subnet-0a"] }
  }

  expect_failures = [aws_vpc_security_group_ingress_rule.api_server]
}
