package infra

import (
	"slices"

	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/constructs-go/constructs/v10"
)

// wildcard is the reason for a * in a grant's resource.
type wildcard struct{ pattern, reason string }

func (w wildcard) explainOn(role awsiam.IRole) {
	w.explainIn(role.Node().FindChild(new("DefaultPolicy")))
}

func (w wildcard) explainIn(policy constructs.IConstruct) {
	if w.reason != "" {
		suppress(policy, "AwsSolutions-IAM5", w.reason, "/^Resource::"+w.pattern+"$/")
	}
}

// suppress tells cdk-nag why a rule does not apply, in the metadata that it reads, so that an app
// which imports the construct passes the pack without our depending on it.
func suppress(construct constructs.IConstruct, rule, reason, findings string) {
	const key = "cdk_nag"
	resource := resourceOf(construct)
	metadata, _ := resource.GetMetadata(new(key)).(map[string]any)
	rules, _ := metadata["rules_to_suppress"].([]any)
	if slices.ContainsFunc(rules, func(known any) bool { return known.(map[string]any)["reason"] == reason }) {
		return
	}
	suppression := map[string]any{"id": rule, "reason": reason}
	if findings != "" {
		suppression["applies_to"] = []any{map[string]any{"regex": findings}}
	}
	resource.AddMetadata(new(key), map[string]any{"rules_to_suppress": append(rules, suppression)})
}
