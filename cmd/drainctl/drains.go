package main

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sfn/types"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/timeline"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/signin"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

const (
	// redriveWindow is how long Step Functions allows a redrive, and how far back an instance is looked for.
	redriveWindow = 14 * 24 * time.Hour
	// recent is the longest that a hook can hold an instance.
	recent = timing.LongestHook
	// mostHistories is how many one command reads, which is within Step Functions' burst.
	mostHistories  = 200
	searchedAtOnce = 20
)

// overview is a drain with the end of its history.
type overview struct {
	executions.Drain
	Cluster string        `json:"cluster,omitempty"`
	Node    string        `json:"node,omitempty"`
	Group   string        `json:"group,omitempty"`
	Policy  string        `json:"policy,omitempty"`
	Outcome drain.Outcome `json:"outcome,omitempty"`
	Summary string        `json:"summary,omitempty"`
	Error   string        `json:"error,omitempty"`
	Cause   string        `json:"cause,omitempty"`
	drain.Clock

	// forcesUnknown says that the instance is held, and that the setting which tells for how long could not be read.
	forcesUnknown bool
	// document is empty if the history has none.
	document *drain.Document
}

func overviewOf(listed executions.Drain, story *timeline.Timeline) overview {
	d := cmp.Or(story.Document, &drain.Document{})
	listed.InstanceID = cmp.Or(d.Instance.ID, d.Request.InstanceID, listed.InstanceID)
	listed.Trigger = cmp.Or(d.Request.Trigger, listed.Trigger)
	var due drain.Clock
	if listed.Running() {
		due = d.Clock
	}
	return overview{
		Drain: listed, Cluster: d.Cluster, Node: cmp.Or(d.Node.Name, d.Request.Node), Group: cmp.Or(d.Instance.Group, d.Request.Group),
		Policy: d.Policy, Outcome: cmp.Or(d.Receipt, &drain.Receipt{}).Outcome, Summary: d.Summary,
		Error: story.Error, Cause: story.Cause, Clock: due, document: d,
	}
}

// isOfNode also takes the name as list shortens it.
func (o overview) isOfNode(name string) bool { return o.Node == name || display.Node(o.Node) == name }

func (o overview) took() time.Duration { return cmp.Or(o.StoppedAt, time.Now()).Sub(o.StartedAt) }

func (s *stack) drains(ctx context.Context, status string, since time.Time) (executions.Drains, error) {
	return executions.List(ctx, s.patient(), s.StateMachineARN, status, since, time.Now())
}

// drainsOf returns an instance's drains of a status, or of any for "", newest first.
func (s *stack) drainsOf(ctx context.Context, instanceID, status string) ([]overview, error) {
	drains, err := s.drains(ctx, status, time.Now().Add(-redriveWindow))
	if err != nil {
		return nil, err
	}
	// One that was started in the console may have any name, and only its history tells.
	overviews, err := s.overviews(ctx, drains.Where(func(d executions.Drain) bool { return d.InstanceID == "" || d.InstanceID == instanceID }))
	return slices.DeleteFunc(overviews, func(o overview) bool { return o.InstanceID != instanceID }), err
}

// overviews reads the end of each drain's history, a few at a time.
func (s *stack) overviews(ctx context.Context, drains executions.Drains) ([]overview, error) {
	overviews := make([]overview, len(drains))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(4)
	for i, d := range drains {
		readers.Go(func() error {
			events, err := executions.SinceLastDocument(ctx, s.patient(), d.ARN)
			var story timeline.Timeline
			for _, event := range events {
				story.Add(event)
			}
			overviews[i] = overviewOf(d, &story)
			return err
		})
	}
	return overviews, readers.Wait()
}

// catchUp adds to a timeline the events that it has not seen, and returns the visits among them.
func (s *stack) catchUp(ctx context.Context, story *timeline.Timeline) (visits []timeline.Phase, err error) {
	for {
		pageSize := int32(20)
		if story.LastID == 0 {
			pageSize = 1000
		}
		seen := func(event types.HistoryEvent) bool { return event.Id <= story.LastID }
		events, err := s.patient().History(ctx, story.ARN, pageSize, seen)
		for _, event := range slices.DeleteFunc(events, seen) {
			if visit, ended := story.Add(event); ended {
				visits = append(visits, visit)
			}
		}
		if err != nil || story.LastID == 0 || story.Error != string(failure.HandedOver) {
			return visits, err
		}
		story.ARN, story.LastID = executions.Successor(story.ARN), 0
	}
}

var executionName = regexp.MustCompile(`^[^\s"\\:/*?<>{}\[\]]{1,80}$`)

func (c *cli) instanceInCluster(ctx context.Context, s *stack, reference string) (string, error) {
	if trigger.IsInstanceID(reference) {
		return reference, nil
	}
	var node *kube.Node
	k, err := c.openCluster()
	if err == nil {
		node, err = k.find(ctx, s, reference)
	}
	if err != nil {
		return "", fmt.Errorf("%w; an instance ID needs no kubeconfig", err)
	}
	if node.Anonymous() {
		if err := s.readSettings(ctx); err != nil {
			return "", err
		}
	}
	ids, err := c.instancesOf(ctx, s, node)
	if err == nil && ids[node.Name] == "" {
		err = signin.NoInstance(node)
	}
	return ids[node.Name], err
}

// instancesOf can go by a Node's address only if --cluster names its cluster, or the stack serves no other.
func (c *cli) instancesOf(ctx context.Context, s *stack, nodes ...*kube.Node) (map[string]string, error) {
	return signin.New(s.Deployment, s.aws).InstancesOf(ctx, cmp.Or(c.cluster, ownership.OnlyCluster(s.Settings)), nodes...)
}

// drainedInstance is for a node that has had a drain. Its Node may be gone, or out of the operator's reach.
func (c *cli) drainedInstance(ctx context.Context, s *stack, reference string) (string, error) {
	reference = withoutKind(reference)
	if len(validation.IsDNS1123Subdomain(reference)) > 0 {
		return "", misuse("%q is neither a node's name nor an instance ID", reference)
	}
	id, notInCluster := c.instanceInCluster(ctx, s, reference)
	if notInCluster == nil {
		return id, nil
	}
	id, err := s.instanceInDrains(ctx, reference, c.cluster)
	if id == "" && err == nil {
		err = fmt.Errorf("no recent drain of %s is of a node %s, and %w", s, reference, notInCluster)
	}
	return id, err
}

// instanceInDrains returns that of the node's newest drain, or "".
func (s *stack) instanceInDrains(ctx context.Context, node, cluster string) (string, error) {
	drains, err := s.drains(ctx, "", time.Now().Add(-redriveWindow))
	if err != nil {
		return "", err
	}
	for batch := range slices.Chunk(drains[:min(len(drains), mostHistories)], searchedAtOnce) {
		found, err := s.overviews(ctx, batch)
		if err != nil {
			return "", err
		}
		found = slices.DeleteFunc(found, func(o overview) bool {
			return !o.isOfNode(node) || o.Cluster == "" || cluster != "" && o.Cluster != cluster
		})
		if len(found) == 0 {
			continue
		}
		if i := slices.IndexFunc(found, func(o overview) bool { return o.Cluster != found[0].Cluster }); i > 0 {
			return "", misuse("%s is %s in cluster %s, and %s in cluster %s: name the instance",
				node, found[0].InstanceID, found[0].Cluster, found[i].InstanceID, found[i].Cluster)
		}
		return found[0].InstanceID, nil
	}
	return "", nil
}

// instanceOrDrain reads a reference as an instance's ID, an execution's name or ARN, or a node's name, in that order.
func (c *cli) instanceOrDrain(ctx context.Context, s *stack, reference string) (instanceID string, named executions.Drain, err error) {
	reference = withoutKind(reference)
	name := strings.TrimPrefix(reference, cloud.ExecutionARN(s.StateMachineARN, ""))
	mayBeNode := len(validation.IsDNS1123Subdomain(reference)) == 0
	switch {
	case trigger.IsInstanceID(reference):
		return reference, named, nil
	case strings.HasPrefix(name, "arn:"):
		return "", named, misuse("%s is no execution of %s: check --stack, --region and --profile", reference, s)
	case executionName.MatchString(name):
		named, err = executions.Read(ctx, s.aws, cloud.ExecutionARN(s.StateMachineARN, name))
		if err != nil || named.Status != "" {
			return "", named, err
		}
	case !mayBeNode:
		return "", named, misuse("%q is not an instance ID, nor an execution's name or ARN", reference)
	}
	const advice = "take a name from `drainctl list`, or give an instance ID"
	if !mayBeNode {
		return "", named, fmt.Errorf("%s has no execution %s: %s", s, name, advice)
	}
	// The drains come first: by now the name may be that of an instance which has had none.
	instanceID, err = s.instanceInDrains(ctx, reference, "")
	if instanceID != "" || err != nil {
		return instanceID, named, err
	}
	instanceID, err = c.instanceInCluster(ctx, s, reference)
	if err != nil {
		err = fmt.Errorf("%s has no execution %s, and no recent drain of such a node: %s", s, reference, advice)
	}
	return instanceID, named, err
}

// findDrain returns the drain that a reference names. Of a node's or an instance's, it returns the
// newest that is preferred, or else the newest.
func (c *cli) findDrain(ctx context.Context, s *stack, reference string, preferred func(overview) bool) (executions.Drain, error) {
	instanceID, named, err := c.instanceOrDrain(ctx, s, reference)
	if err != nil || instanceID == "" {
		return named, err
	}
	found, err := s.drainsOf(ctx, instanceID, "")
	if err != nil {
		return named, err
	}
	if len(found) == 0 {
		return named, fmt.Errorf("%s has no drain of %s in the last 14 days: see `drainctl list`", s, instanceID)
	}
	return found[max(0, slices.IndexFunc(found, preferred))].Drain, nil
}

// onDrained makes a command of work on the instance that its one argument names.
func (c *cli) onDrained(work func(ctx context.Context, s *stack, instanceID string) error) stackWork {
	return func(ctx context.Context, s *stack, args []string) error {
		instanceID, err := c.drainedInstance(ctx, s, args[0])
		if err != nil {
			return err
		}
		return work(ctx, s, instanceID)
	}
}
