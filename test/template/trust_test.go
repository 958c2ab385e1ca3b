package template

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/iam"
)

func TestAwsSolutionsPackPasses(t *testing.T) {
	inEveryStack(t, func(t *testing.T, s *synthesized) {
		rows, err := csv.NewReader(bytes.NewReader(s.nagReport)).ReadAll()
		if err != nil {
			t.Fatal(err)
		}
		verdicts := map[string]int{}
		for _, row := range rows[1:] {
			rule, path, verdict := row[0], row[1], row[2]
			switch {
			case !isOurs(path):
			case verdict != "Compliant" && verdict != "Suppressed":
				t.Errorf("%s is %s with %s: %s", path, verdict, rule, row[5])
			default:
				verdicts[verdict]++
			}
		}
		if verdicts["Compliant"] == 0 || verdicts["Suppressed"] == 0 {
			t.Errorf("the pack gave %v on our resources", verdicts)
		}
	})
}

func TestTheCDKsOwnValidationFindsNothing(t *testing.T) {
	inEveryStack(t, func(t *testing.T, s *synthesized) {
		var annotations map[string][]struct{ Type, Data any }
		if err := json.Unmarshal(s.annotations, &annotations); err != nil {
			t.Fatal(err)
		}
		for path, notes := range annotations {
			for _, note := range notes {
				if isOurs(path) && !isOurWarning(note.Data) && (note.Type == "aws:cdk:warning" || note.Type == "aws:cdk:error") {
					t.Errorf("%s: %v", path, note.Data)
				}
			}
		}
		var report struct {
			PluginReports []struct{ Violations []any }
		}
		if err := json.Unmarshal(s.validation, &report); err != nil {
			t.Fatal(err)
		}
		for _, plugin := range report.PluginReports {
			for _, violation := range plugin.Violations {
				// The rest of that stack is the test's own.
				if text := asJSON(violation); !isOurWarning(text) && (s.name != "platform" && s.name != "crowded" || isOurs(text)) {
					t.Errorf("%.600s", text)
				}
			}
		}
	})
}

var (
	// unscopable matches the actions for which AWS has no resource-level permission. It has none for reading composite alarms.
	unscopable = regexp.MustCompile(`^((ec2|autoscaling|elasticloadbalancing):Describe\w+|cloudwatch:DescribeAlarms|eks:ListClusters|ssm:ListCommandInvocations|xray:\w+|` +
		`logs:(\w+LogDeliver(y|ies)|PutResourcePolicy|DescribeResourcePolicies|DescribeLogGroups))$`)
	// wholeKind matches an ARN that stands for every resource of its kind.
	wholeKind = regexp.MustCompile(`(^|/)\*$`)
)

// unscoped returns the actions that some role may take on every resource of a kind, with no condition.
func (s *synthesized) unscoped() (actions []string) {
	for _, policy := range s.ours("AWS::IAM::Policy") {
		for _, statement := range items(at(policy.Properties, "PolicyDocument", "Statement")) {
			isWide := slices.ContainsFunc(items(at(statement, "Resource")), func(arn any) bool {
				return wholeKind.MatchString(s.textOf(arn)) && !strings.HasSuffix(s.textOf(arn), "/"+s.name+"/pause/*")
			})
			// The plain template's switch for observe mode narrows no resource.
			conditions, _ := at(statement, "Condition").(map[string]any)
			isSwitch := at(conditions, "StringEqualsIgnoreCase", "aws:PrincipalAccount") != nil || at(conditions, "DateLessThan") != nil
			isWide = isWide && (len(conditions) == 0 || len(conditions) == 1 && isSwitch)
			for _, action := range items(at(statement, "Action")) {
				name := action.(string)
				if strings.Contains(name, "*") || isWide && !unscopable.MatchString(name) {
					actions = append(actions, name)
				}
			}
		}
	}
	slices.Sort(actions)
	return slices.Compact(actions)
}

func TestWriteActionsAreScoped(t *testing.T) {
	// A hook must come off a group that has lost its tag, and a group's balancers need have no tag.
	always := []string{
		"autoscaling:DeleteLifecycleHook",
		"elasticloadbalancing:DeregisterInstancesFromLoadBalancer", "elasticloadbalancing:DeregisterTargets",
		"elasticloadbalancing:RegisterInstancesWithLoadBalancer", "elasticloadbalancing:RegisterTargets",
	}
	// Where the cluster's name is a parameter, or the hook is the user's, no tag is known at synth. The plain
	// template denies the other groups at deploy, which test/ship checks.
	onHooks := []string{
		"autoscaling:CancelInstanceRefresh", "autoscaling:CompleteLifecycleAction", "autoscaling:PutLifecycleHook", "autoscaling:RecordLifecycleActionHeartbeat",
	}
	withRights := append([]string{
		"eks:DescribeCluster", "autoscaling:StartInstanceRefresh", "autoscaling:SuspendProcesses", "autoscaling:TerminateInstanceInAutoScalingGroup",
		// That is on any document. The instances are narrowed by another statement.
		"ssm:SendCommand",
	}, onHooks...)
	for stack, also := range map[*synthesized][]string{
		defaults(t): nil, mostClusters(t): nil, mostGroups(t): nil,
		longestClusters(t): onHooks, plain(t): withRights, everySetting(t): withRights,
	} {
		if got, want := stack.unscoped(), slices.Sorted(slices.Values(slices.Concat(always, also))); !slices.Equal(got, want) {
			t.Errorf("%s leaves unscoped\n%v, want\n%v", stack.name, got, want)
		}
	}
}

func TestByDefaultNoRoleMayRebootRunOrTerminate(t *testing.T) {
	dangerous := regexp.MustCompile(`RebootInstances|SendCommand|TerminateInstance|StartInstanceRefresh|RunInstances|PassRole|SuspendProcesses`)
	if found := dangerous.FindAllString(asJSON(defaults(t).ours("AWS::IAM::Policy")), -1); found != nil {
		t.Errorf("the roles have %v", found)
	}
}

func TestEachFunctionHasItsOwnRoleAndNoManagedPolicy(t *testing.T) {
	inEveryStack(t, func(t *testing.T, s *synthesized) {
		users := map[string]string{}
		for id, function := range s.ours("AWS::Lambda::Function") {
			role := s.textOf(function.Properties["Role"])
			if other, shared := users[role]; shared {
				t.Errorf("%s and %s share %s", id, other, role)
			}
			users[role] = id
		}
		for id, role := range s.ours("AWS::IAM::Role") {
			if policies := role.Properties["ManagedPolicyArns"]; policies != nil {
				t.Errorf("%s has %s", id, asJSON(policies))
			}
		}
	})
}

func TestOnlyLambdaItselfMayChangeNetworkInterfaces(t *testing.T) {
	for _, s := range []*synthesized{everySetting(t), plain(t)} {
		var policies []iam.Policy
		for _, r := range s.ours("") {
			inline := r.Properties["Policies"]
			if choice := items(at(inline, "Fn::If")); choice != nil {
				inline = choice[1]
			}
			for _, holder := range append(items(inline), r.Properties) {
				if document := at(holder, "PolicyDocument"); strings.Contains(asJSON(document), "NetworkInterface") {
					// The other statements have values that only a deploy tells.
					statements := slices.DeleteFunc(slices.Clone(items(at(document, "Statement"))), func(one any) bool {
						return at(one, "Resource") != "*" || !strings.Contains(asJSON(one), "ec2:") || strings.Contains(asJSON(one), "Fn::")
					})
					policy, err := iam.Parse([]byte(asJSON(map[string]any{"Statement": statements})))
					if err != nil {
						t.Fatal(err)
					}
					policies = append(policies, policy)
				}
			}
		}
		fromCode := map[string][]string{"lambda:SourceFunctionArn": {"arn:aws:lambda:eu-west-1:123456789012:function:evict"}}
		for _, action := range strings.Fields("CreateNetworkInterface DeleteNetworkInterface AssignPrivateIpAddresses UnassignPrivateIpAddresses") {
			lambdaMay := iam.Evaluate(iam.Request{Action: "ec2:" + action, Resource: "*"}, policies...).Allowed
			codeMay := iam.Evaluate(iam.Request{Action: "ec2:" + action, Resource: "*", Context: fromCode}, policies...).Allowed
			if !lambdaMay || codeMay {
				t.Errorf("%s: Lambda may %s: %t, and the code: %t", s.name, action, lambdaMay, codeMay)
			}
		}
	}
}
