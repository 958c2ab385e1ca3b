package account

import (
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

var ec2Operations = map[string]operation{
	"DescribeInstances":              {wildcard, (*Account).describeInstances},
	"DescribeInstanceStatus":         {wildcard, (*Account).describeInstanceStatus},
	"DescribeLaunchTemplateVersions": {wildcard, (*Account).describeLaunchTemplateVersions},
	"DescribeLaunchTemplates":        {wildcard, (*Account).describeLaunchTemplates},
	"CreateLaunchTemplateVersion":    {wildcard, (*Account).createLaunchTemplateVersion},
	"CreateTags":                     {instancesIn("ResourceId"), (*Account).createTags},
	"DeleteTags":                     {instancesIn("ResourceId"), (*Account).deleteTags},
	"RebootInstances":                {instancesIn("InstanceId"), (*Account).rebootInstances},
	"TerminateInstances":             {instancesIn("InstanceId"), (*Account).terminateInstances},
}

func instancesIn(parameter string) func(*Account, wire.Params) []resource {
	return func(a *Account, p wire.Params) []resource {
		return convert(p.List(parameter), func(id string) resource {
			var tags map[string]string
			if i := a.instances[id]; i != nil && !i.unknown {
				tags = i.Tags
			}
			res := tagged("ec2", arn("ec2", "instance/"+id), tags)
			for _, tag := range p.Structs("Tag") {
				res.context["aws:TagKeys"] = append(res.context["aws:TagKeys"], tag["Key"])
				res.context["aws:RequestTag/"+tag["Key"]] = []string{tag["Value"]}
			}
			return res
		})
	}
}

var instanceID = regexp.MustCompile(`^i-([0-9a-f]{8}|[0-9a-f]{17})$`)

// findInstances fails as a whole if any one ID is unknown, as EC2 does.
func (a *Account) findInstances(ids []string) ([]*instance, error) {
	if len(ids) == 0 {
		return nil, badRequest("MissingParameter", "The request must name an instance")
	}
	var found []*instance
	var missing []string
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		switch i := a.instances[id]; {
		case !instanceID.MatchString(id):
			return nil, badRequest("InvalidInstanceID.Malformed", "Invalid id: %q", id)
		case i == nil || i.unknown:
			missing = append(missing, id)
		default:
			found = append(found, i)
		}
	}
	if len(missing) > 0 {
		return nil, instanceNotFound(missing...)
	}
	return found, nil
}

// selectInstances applies the IDs, filters and paging of a Describe call.
func (a *Account) selectInstances(p wire.Params, wanted func(*instance) bool) (selected []*instance, next any, err error) {
	if ids := p.List("InstanceId"); len(ids) == 0 {
		selected = keep(sortedValues(a.instances), func(i *instance) bool { return !i.unknown })
	} else if p["MaxResults"] != "" {
		return nil, nil, badRequest("InvalidParameterCombination", "The parameter instancesSet cannot be used with the parameter maxResults")
	} else if selected, err = a.findInstances(ids); err != nil {
		return nil, nil, err
	}
	for _, filter := range p.Structs("Filter") {
		field, values := instanceField(filter["Name"]), filter.List("Value")
		if field == nil {
			return nil, nil, badRequest("InvalidParameterValue", "The filter '%s' is invalid", filter["Name"])
		}
		if len(values) > 200 {
			return nil, nil, badRequest("FilterLimitExceeded", "The maximum number of filter values specified on a single call is 200")
		}
		matches := anyOf(values).MatchString
		selected = keep(selected, func(i *instance) bool { return slices.ContainsFunc(field(i), matches) })
	}
	return page(a, keep(selected, wanted), func(i *instance) string { return i.ID }, p,
		paging{"NextToken", "MaxResults", math.MaxInt32, math.MaxInt32, "InvalidParameterValue"})
}

// anyOf matches any of a filter's values, in which * and ? are wildcards.
func anyOf(values []string) *regexp.Regexp {
	alternatives := strings.ToValidUTF8(strings.Join(convert(values, regexp.QuoteMeta), "|"), "")
	return regexp.MustCompile("^(?:" + strings.NewReplacer(`\\`, `\\`, `\*`, ".*", `\?`, ".").Replace(alternatives) + ")$")
}

// instanceField returns what a filter of the given name looks at, or nil if there is no such filter.
func instanceField(name string) func(*instance) []string {
	if key, ok := strings.CutPrefix(name, "tag:"); ok {
		return func(i *instance) []string { return tagValue(i.Tags, key) }
	}
	return map[string]func(*instance) []string{
		"instance-id":         func(i *instance) []string { return []string{i.ID} },
		"instance-state-name": func(i *instance) []string { return []string{i.State} },
		"vpc-id":              func(i *instance) []string { return []string{i.whileAlive(i.VPC)} },
		"private-dns-name":    func(i *instance) []string { return []string{i.whileAlive(i.PrivateDNS)} },
		"private-ip-address":  func(i *instance) []string { return []string{i.whileAlive(i.PrivateIP)} },
		"event.code":          func(i *instance) []string { return convert(sortedValues(i.scheduled), scheduledEvent.code) },
		"tag-key":             func(i *instance) []string { return sortedKeys(i.Tags) },
	}[name]
}

// tagValue returns a tag's value as a list of one, or of none if the tag is absent.
func tagValue(tags map[string]string, key string) []string {
	if value, ok := tags[key]; ok {
		return []string{value}
	}
	return nil
}

// whileAlive blanks what an instance loses along with its network interface.
func (i *instance) whileAlive(value string) string {
	if i.dead() {
		return ""
	}
	return value
}

var stateCodes = map[string]int{Pending: 0, Running: 16, ShuttingDown: 32, Terminated: 48, Stopping: 64, Stopped: 80}

func describeState(state string) wire.Object {
	return wire.Object{"code": stateCodes[state], "name": state}
}

func (a *Account) describeInstances(req *request) (wire.Object, error) {
	selected, next, err := a.selectInstances(req.params, func(*instance) bool { return true })
	reservations := convert(selected, func(i *instance) wire.Object {
		described := wire.Object{
			"instanceId":       i.ID,
			"instanceState":    describeState(i.lag.read(i.State)),
			"instanceType":     i.Type,
			"launchTime":       i.LaunchTime,
			"placement":        wire.Object{"availabilityZone": i.Zone},
			"privateDnsName":   i.whileAlive(i.PrivateDNS),
			"privateIpAddress": wire.Optional(i.whileAlive(i.PrivateIP)),
			"vpcId":            wire.Optional(i.whileAlive(i.VPC)),
			"tagSet": convert(sortedKeys(i.Tags), func(key string) wire.Object {
				return wire.Object{"key": key, "value": i.Tags[key]}
			}),
		}
		if i.Spot {
			described["instanceLifecycle"] = "spot"
		}
		return wire.Object{"reservationId": "r" + i.ID[1:], "ownerId": ID, "instancesSet": []wire.Object{described}}
	})
	return wire.Object{"reservationSet": reservations, "nextToken": next}, err
}

func (a *Account) describeInstanceStatus(req *request) (wire.Object, error) {
	selected, next, err := a.selectInstances(req.params, func(i *instance) bool {
		return i.State == Running || req.params["IncludeAllInstances"] == "true"
	})
	statuses := convert(selected, func(i *instance) wire.Object {
		checks := wire.Object{"status": "ok"}
		if i.State != Running {
			checks["status"] = "not-applicable"
		}
		return wire.Object{
			"instanceId":       i.ID,
			"availabilityZone": i.Zone,
			"instanceState":    describeState(i.State),
			"instanceStatus":   checks,
			"systemStatus":     checks,
			"eventsSet":        convert(sortedValues(i.scheduled), scheduledEvent.describe),
		}
	})
	return wire.Object{"instanceStatusSet": statuses, "nextToken": next}, err
}

func (a *Account) createTags(req *request) (wire.Object, error) {
	tags := req.params.Structs("Tag")
	for _, tag := range tags {
		if strings.HasPrefix(tag["Key"], "aws:") || len(tag["Key"]) > 128 || len(tag["Value"]) > 256 {
			return nil, badRequest("InvalidParameterValue", "The tag '%s' is reserved or too long", tag["Key"])
		}
	}
	found, err := a.findInstances(req.params.List("ResourceId"))
	for _, i := range found {
		for _, tag := range tags {
			i.Tags[tag["Key"]] = tag["Value"]
		}
	}
	return wire.Object{"return": true}, err
}

func (a *Account) deleteTags(req *request) (wire.Object, error) {
	tags := req.params.Structs("Tag")
	found, err := a.findInstances(req.params.List("ResourceId"))
	for _, i := range found {
		for key, value := range i.Tags {
			named := slices.ContainsFunc(tags, func(tag wire.Params) bool {
				wanted, byValue := tag["Value"]
				return tag["Key"] == key && (!byValue || wanted == value)
			})
			// Naming no tag deletes them all, but for AWS's own.
			if (named || len(tags) == 0) && !strings.HasPrefix(key, "aws:") {
				delete(i.Tags, key)
			}
		}
	}
	return wire.Object{"return": true}, err
}

func (a *Account) terminateInstances(req *request) (wire.Object, error) {
	found, err := a.findInstances(req.params.List("InstanceId"))
	if err == nil && req.params["DryRun"] == "true" {
		return nil, &Error{Status: 412, Code: "DryRunOperation", Message: "Request would have succeeded, but DryRun flag is set."}
	}
	changes := convert(found, func(i *instance) wire.Object {
		previous := describeState(i.State)
		a.terminate(i)
		return wire.Object{"instanceId": i.ID, "previousState": previous, "currentState": describeState(i.State)}
	})
	return wire.Object{"instancesSet": changes}, err
}
