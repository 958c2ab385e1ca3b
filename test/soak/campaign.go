package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ssm"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// mishap is what befalls a campaign on its way.
type mishap string

const (
	stopped     mishap = "stopped and redriven"
	paused      mishap = "paused"
	interrupted mishap = "hit by a spot notice"
	allMishaps  mishap = "stopped, paused and hit"
)

var (
	// These two lengths have no common divisor, so each 20 seeds have every pair.
	campaignWork = []string{
		`"then": "reboot"`, `"then": "terminate"`, `"then": "roll", "canaryWait": "0s"`, `"then": "stay"`,
		`"then": "reboot", "run": "` + account.PatchDocument + `"`,
	}
	mishaps = []mishap{stopped, paused, interrupted, allMishaps}
)

const (
	campaignNodes = 3
	// campaignRate is the share of faults in a world of campaigns, whose requests name no drain of the soak's.
	campaignRate = 0.02
	// An order that was given before a pause is carried out within orderLag, which the pause outlasts.
	orderLag, pauseTime = 35 * time.Second, 50 * time.Second
)

// campaignRun is one campaign, over a group of its own.
type campaignRun struct {
	w          *world
	group, arn string
	work       string
	mishap     mishap
	dice       dice
	nodes      []scene.Node
	// fewest has the fewest Ready pods of each workload.
	fewest   map[string]int
	hit      string
	pausedAt time.Time
}

// addCampaign sets the nodes and the workloads up. A node in another group takes the pods that must stay away.
func (w *world) addCampaign(seed int) *campaignRun {
	c := &campaignRun{
		w: w, group: fmt.Sprint("fleet", seed), work: campaignWork[seed%len(campaignWork)], mishap: mishaps[seed%len(mishaps)],
		dice: w.storm.diceFor(fmt.Sprint("campaign ", seed)),
	}
	home := scene.NodeLabel(homeLabel, c.group)
	atHome := func(p *corev1.PodTemplateSpec) { p.Spec.NodeSelector[homeLabel] = c.group }
	for i := range campaignNodes {
		c.nodes = append(c.nodes, w.Node(fmt.Sprint(c.group, "-", i), scene.InGroup(c.group), scene.Spot(), home))
	}
	w.Deployment(c.group+"-web", campaignNodes, atHome)
	w.Budget(c.group+"-web", 1)
	w.StatefulSet(c.group+"-db", campaignNodes, atHome)
	w.Node(c.group+"-spare", home)
	c.fewest = map[string]int{c.group + "-web": campaignNodes, c.group + "-db": campaignNodes}
	return c
}

// countReady goes by lists, which are each of one moment. A watch that was cut off catches up in no order. No pod
// is Ready in less than two seconds, so a fall shows in several lists.
func (w *world) countReady(ctx context.Context, runs []*campaignRun) {
	for sleep(ctx, 500*time.Millisecond) {
		list, err := w.Kube.CoreV1().Pods(w.Namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			continue
		}
		ready := map[string]int{}
		for _, pod := range list.Items {
			if cluster.Ready(&pod) {
				ready[pod.Labels["app"]]++
			}
		}
		for _, c := range runs {
			for app, fewest := range c.fewest {
				c.fewest[app] = min(fewest, ready[app])
			}
		}
	}
}

func (c *campaignRun) play() (err error) {
	w := c.w
	c.arn, err = w.StepFunctions.Start(w.CampaignMachineARN(), c.group, fmt.Sprintf(`{"groups": [%q], "parallel": 2, %s}`, c.group, c.work))
	for _, step := range []struct {
		mishap mishap
		do     func() error
	}{{stopped, c.stop}, {interrupted, c.interrupt}, {paused, c.pause}, {stopped, c.stop}} {
		if err == nil && (c.mishap == step.mishap || c.mishap == allMishaps) {
			time.Sleep(c.dice.seconds(1, 25))
			err = step.do()
		}
	}
	w.waitUntil(func() bool { return c.execution().Status != stepfunctions.Running })
	return err
}

func (c *campaignRun) execution() stepfunctions.Execution {
	e, _ := c.w.StepFunctions.Execution(c.arn) // Without one, the status is none that the judge takes.
	return e
}

func (c *campaignRun) stop() error {
	if c.execution().Status != stepfunctions.Running || c.w.StepFunctions.Stop(c.arn, "", "") != nil || c.execution().Status != stepfunctions.Aborted {
		return nil
	}
	c.w.tally.add(outsiders, "stop a campaign")
	time.Sleep(c.dice.seconds(0, 10))
	return c.w.StepFunctions.Redrive(c.arn)
}

func (c *campaignRun) interrupt() error {
	node := c.nodes[c.dice.IntN(len(c.nodes))]
	// An instance that has gone gets no notice.
	if _, err := c.w.Account.InterruptSpot(node.InstanceID, account.Interruption{}); err == nil {
		c.hit = node.InstanceID
		c.w.tally.add(outsiders, "interrupt a campaign's node")
	}
	return nil
}

func (c *campaignRun) pause() error {
	store, name := ssm.NewFromConfig(c.w.AWSConfig()), "/node-drainer/"+c.w.Name+"/pause/group/"+c.group
	_, err := store.PutParameter(c.w.ctx, &ssm.PutParameterInput{Name: &name, Value: new("soak"), Type: "String"})
	c.pausedAt = time.Now()
	c.w.tally.add(outsiders, "pause a campaign's group")
	time.Sleep(pauseTime)
	_, resumed := store.DeleteParameter(c.w.ctx, &ssm.DeleteParameterInput{Name: &name})
	return errors.Join(err, resumed)
}

// campaignEvidence is what was seen of a campaign, from outside.
type campaignEvidence struct {
	Work, Status, Cause string
	Tally               campaign.Tally
	Instances           []campaignInstance
	// FewestReady and Ready are by workload, and Marks names what is left of the campaign's.
	FewestReady, Ready map[string]int
	Marks              []string
	PausedAt           time.Time
}

type campaignInstance struct {
	Node string
	// Downs has each time at which the campaign rebooted it, or put it on its hook, or a roll let it go.
	Downs         []time.Time
	Pods          []cluster.PodLife
	Hit, Cordoned bool
}

func (c *campaignRun) evidence() (campaignEvidence, error) {
	w, e := c.w, c.execution()
	var d campaign.Document
	_ = json.Unmarshal([]byte(e.Output), &d) // One that has failed has no output.
	seen := campaignEvidence{
		Work: c.work, Status: e.Status, Cause: sandbox.Message(e.Cause), Tally: d.Tally, PausedAt: c.pausedAt,
		FewestReady: c.fewest, Ready: map[string]int{},
	}
	for app := range c.fewest {
		w.waitUntil(func() bool { return e.Status != stepfunctions.Succeeded || w.ReadyPods(app) == campaignNodes })
		seen.Ready[app] = w.ReadyPods(app)
	}
	_, seen.Marks = w.Account.GroupVersion(c.group)
	var list *corev1.NodeList
	err := w.insist(func(ctx context.Context) (err error) {
		list, err = w.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: homeLabel + "=" + c.group})
		return err
	})
	if err != nil {
		return seen, err
	}
	cordoned := map[string]bool{}
	for _, node := range list.Items {
		cordoned[node.Name] = node.Spec.Unschedulable
		if node.Annotations[marks.AnnotationCampaign] != "" || strings.Contains(fmt.Sprint(node.Spec.Taints), marks.TaintToGo) {
			seen.Marks = append(seen.Marks, node.Name)
		}
	}
	for _, node := range c.nodes {
		one := campaignInstance{
			Node: node.Name, Downs: w.Account.Instance(node.InstanceID).Reboots, Hit: node.InstanceID == c.hit, Cordoned: cordoned[node.Name],
			Pods: slices.Concat(w.PodsOn(node, c.group+"-web"), w.PodsOn(node, c.group+"-db")),
		}
		for _, hook := range w.Account.LifecycleActions(node.InstanceID) {
			if strings.Contains(c.work, "roll") {
				hook.Started = hook.Ended
			}
			if !one.Hit {
				one.Downs = append(one.Downs, hook.Started)
			}
		}
		seen.Instances = append(seen.Instances, one)
	}
	return seen, nil
}

// faults returns what the campaign has got wrong.
func (e campaignEvidence) faults() (found []string) {
	complain := func(wrong bool, format string, args ...any) {
		if wrong {
			found = append(found, fmt.Sprintf(format, args...))
		}
	}
	if complain(e.Status != stepfunctions.Succeeded, "it is %s: %s", e.Status, e.Cause); found != nil {
		return found
	}
	stays, rolls, least := strings.Contains(e.Work, "stay"), strings.Contains(e.Work, "roll"), campaignNodes-1
	for _, i := range e.Instances {
		if i.Hit {
			least--
		}
		complain(!i.Hit && stays == (len(i.Downs) > 0), "%s went down %d times", i.Node, len(i.Downs))
		complain(!i.Hit && stays != i.Cordoned && (stays || strings.Contains(e.Work, "reboot")), "%s is cordoned: %t", i.Node, i.Cordoned)
		for _, down := range i.Downs {
			under := func(p cluster.PodLife) bool {
				return p.Bound.Before(down) && (p.Gone.IsZero() || p.Gone.After(down.Add(watchLag)))
			}
			complain(slices.ContainsFunc(i.Pods, under), "%s went down under a pod at %s", i.Node, down.Format(clock))
			inPause := down.Sub(e.PausedAt)
			complain(!rolls && inPause > orderLag && inPause < pauseTime, "%s went down %s into a pause", i.Node, inPause)
		}
	}
	for app, fewest := range e.FewestReady {
		complain(fewest < least || e.Ready[app] != campaignNodes, "%s had as few as %d Ready, and has %d", app, fewest, e.Ready[app])
	}
	complain(e.Tally.Done+e.Tally.Passed < campaignNodes, "its tally is %+v", e.Tally)
	complain(len(e.Marks) > 0, "it has left its marks: %v", e.Marks)
	return found
}
