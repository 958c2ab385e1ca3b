package cloudformation

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/account/iam"
)

// managedPolicies holds, of AWS's policies for functions, the part that matters in the sandbox.
var managedPolicies = map[string]string{
	"AWSLambdaBasicExecutionRole":     writeLogs,
	"AWSLambdaVPCAccessExecutionRole": writeLogs,
}

const writeLogs = `{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":["logs:CreateLogStream","logs:PutLogEvents"],"Resource":"*"}]}`

// putRoles gives the account each role that changes when a role or policy, added, takes the place
// of another, removed. Either may be nil.
func (s *Stack) putRoles(added, removed *Resource) error {
	after := slices.DeleteFunc(slices.Clone(s.resources), func(r *Resource) bool { return r == removed })
	if added != nil {
		after = append(after, added)
	}
	attached := func(policy, role *Resource) bool {
		return policy != nil && policy.Type == "AWS::IAM::Policy" && slices.Contains(texts(policy.Properties, "Roles"), role.name)
	}
	for _, role := range after {
		if role.Type != "AWS::IAM::Role" || (role != added && !attached(added, role) && !attached(removed, role)) {
			continue
		}
		spec := account.Role{ARN: role.ARN(), Trust: json.RawMessage(document(role.Properties, "AssumeRolePolicyDocument"))}
		for _, arn := range texts(role.Properties, "ManagedPolicyArns") {
			policy, ok := managedPolicies[path.Base(arn)]
			if !ok {
				return fmt.Errorf("the sandbox does not know the managed policy %s", arn)
			}
			spec.Policies = append(spec.Policies, json.RawMessage(policy))
		}
		for _, inline := range list(role.Properties, "Policies") {
			spec.Policies = append(spec.Policies, json.RawMessage(document(inline, "PolicyDocument")))
		}
		for _, policy := range after {
			if attached(policy, role) {
				spec.Policies = append(spec.Policies, json.RawMessage(document(policy.Properties, "PolicyDocument")))
			}
		}
		if err := s.cloud.Account.PutRole(spec); err != nil {
			return err
		}
	}
	return nil
}

// policyForServices parses a resource policy to be evaluated for a calling service. The evaluator
// looks for a caller among the AWS principals, so the services take their place.
func policyForServices(policy string) (iam.Policy, error) {
	return iam.Parse([]byte(strings.ReplaceAll(policy, `"Service":`, `"AWS":`)))
}

// checkTrust fails unless the role is one of the stack's, and the service may assume it.
func (s *Stack) checkTrust(roleARN, service, sourceARN string) error {
	for _, role := range s.resources {
		if role.Type != "AWS::IAM::Role" || role.ARN() != roleARN {
			continue
		}
		trust, err := policyForServices(document(role.Properties, "AssumeRolePolicyDocument"))
		request := iam.Request{
			Action: "sts:AssumeRole", Resource: roleARN, Principals: []string{service},
			Context: map[string][]string{"aws:SourceAccount": {s.id.account}, "aws:SourceArn": {sourceARN}},
		}
		if err != nil || iam.Evaluate(request, trust).Allowed {
			return err
		}
	}
	return fmt.Errorf("the role %s cannot be assumed by %s", roleARN, service)
}
