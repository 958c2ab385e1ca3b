package plain

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

// GrantsFor is the property of a second custom resource, which has 4,096 bytes of its own to answer in.
const GrantsFor = "GrantsFor"

// Its attributes.
const (
	// OtherGroups is a policy that keeps the roles off the groups that cannot have our hook. It is text, because
	// the usual cluster tag has the cluster's name in its key, and a template cannot compute the key of an object.
	OtherGroups = "OtherGroups"
	// StepFunctions and NodeRoles are lists of ARNs, with commas between them.
	StepFunctions = "StepFunctions"
	NodeRoles     = "NodeRoles"
)

// Launch is what terminate and some of campaigns.nodeRoles give together.
const Launch config.Right = "launch"

// May returns the attribute that is the stack's own account if its campaigns have a right, and otherwise no.
func May(right config.Right) string { return "May" + string(right) }

// Detour returns the attribute that is a state's name if the user has steps before that state.
func Detour(state stage.Name) string { return "StepsBefore" + string(state) }

// Grants returns those attributes. settings is the first resource's attribute Settings.
func Grants(settings string, stack arn.ARN) (map[string]any, error) {
	s := config.Defaults()
	if err := json.Unmarshal([]byte(settings), &s); err != nil {
		return nil, fmt.Errorf("read the checked settings: %w", err)
	}
	values, _ := grantsFor(s, stack)
	if len(encode(values)) > answerRoom {
		return nil, fmt.Errorf("the steps have more functions than CloudFormation can pass on: use fewer, or %s", byCDK)
	}
	return values, nil
}

// grantsFor reports whether there was room to narrow the roles as far as the CDK would.
func grantsFor(s config.Settings, stack arn.ARN) (values map[string]any, narrowed bool) {
	values = map[string]any{StepFunctions: stepARNs(s, stack)}
	values[NodeRoles] = cmp.Or(strings.Join(s.Campaigns.NodeRoles, ","), "arn:"+stack.Partition+":iam::"+noAccount+":role/none")
	for _, name := range config.Right("").Choices() {
		right := config.Right(name)
		values[May(right)] = "no"
		if s.Campaigns.Allows(right) && !s.Observes() {
			values[May(right)] = stack.AccountID
		}
	}
	values[May(Launch)] = "no"
	if len(s.Campaigns.NodeRoles) > 0 {
		values[May(Launch)] = values[May(config.MayTerminate)]
	}
	for _, point := range config.Points {
		names, _ := s.StepOrder(point)
		for _, state := range stage.AfterSteps(point) {
			values[Detour(state)] = "no steps"
			if len(names) > 0 {
				values[Detour(state)] = string(state)
			}
		}
	}
	scope := s.GroupScope()
	if s.Observes() {
		// No role may write, but the hooks that come off at the change are on the groups of the former settings.
		scope = config.GroupScope{}
	}
	values[OtherGroups] = denyOutside(scope, s.Campaigns, stack.Partition)
	if len(encode(values)) <= answerRoom {
		return values, true
	}
	values[OtherGroups] = denyOutside(config.GroupScope{}, s.Campaigns, stack.Partition)
	return values, false
}

// stepARNs never returns an empty list, which a policy cannot have. No function's name has a slash.
func stepARNs(s config.Settings, stack arn.ARN) string {
	stack.Service, stack.Resource = "lambda", "function:"
	var arns []string
	for _, function := range s.StepFunctions() {
		if !strings.HasPrefix(function, "arn:") {
			function = stack.String() + function
		}
		if !s.Observes() {
			arns = append(arns, function)
		}
	}
	return cmp.Or(strings.Join(arns, ","), stack.String()+"no/steps")
}

// denyOutside leaves of the template's grants on all groups what the construct grants for the same settings.
func denyOutside(scope config.GroupScope, campaigns config.Campaigns, partition string) string {
	const tag = "autoscaling:ResourceTag/"
	onSelected := []string{"autoscaling:PutLifecycleHook", "autoscaling:CancelInstanceRefresh"}
	if campaigns.Allows(config.MayReboot, config.MayTerminate) {
		onSelected = append(onSelected, "autoscaling:SuspendProcesses")
	}
	if campaigns.Allows(config.MayTerminate) {
		onSelected = append(onSelected, "autoscaling:TerminateInstanceInAutoScalingGroup", "autoscaling:StartInstanceRefresh")
	}
	onHooked := []string{"autoscaling:RecordLifecycleActionHeartbeat", "autoscaling:CompleteLifecycleAction"}
	group := func(id, name string) string {
		return fmt.Sprintf("arn:%s:autoscaling:*:*:autoScalingGroup:%s:autoScalingGroupName/%s", partition, id, name)
	}
	var statements []object
	switch {
	case len(scope.Names) > 0:
		var listed []string
		for _, name := range scope.Names {
			listed = append(listed, group("*", name))
		}
		// CloudFormation empties a group that it has replaced after its name has left the list.
		byHand := object{"Null": object{tag + ownership.LogicalIDTag: "true"}}
		statements = []object{{"Action": onSelected, "NotResource": listed}, {"Action": onHooked, "NotResource": listed, "Condition": byHand}}
	case len(scope.Clusters) > 0:
		differs, lacks := object{}, object{}
		for _, key := range ownership.ClusterNameTags {
			differs[tag+key] = scope.Clusters
		}
		for _, name := range scope.Clusters {
			lacks[tag+ownership.ClusterTagPrefix+name] = "true"
		}
		untagged := object{"StringNotEquals": differs, "Null": lacks}
		statements = []object{{"Action": append(onSelected, onHooked...), "Resource": "*", "Condition": untagged}}
	default:
		// A policy needs a statement, and no group has this ID.
		statements = []object{{"Action": onSelected, "Resource": group("none", "none")}}
	}
	for _, statement := range statements {
		statement["Effect"] = "Deny"
	}
	return encode(object{"Version": "2012-10-17", "Statement": statements})
}
