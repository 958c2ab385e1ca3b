package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/eviction"
)

// Event is a Kubernetes Event that a drain records.
type Event struct {
	Reason, Message string
	Warning         bool
}

// TellNode records an Event on a Node.
func (c *Client) TellNode(ctx context.Context, node drain.Node, event Event) error {
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: types.UID(node.UID)}
	return c.tell(ctx, metav1.NamespaceDefault, about, event)
}

// TellPod records an Event on a pod.
func (c *Client) TellPod(ctx context.Context, pod eviction.Pod, event Event) error {
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: types.UID(pod.UID)}
	return c.tell(ctx, pod.Namespace, about, event)
}

func (c *Client) tell(ctx context.Context, namespace string, about corev1.ObjectReference, event Event) error {
	kind, now := corev1.EventTypeNormal, metav1.Now()
	if event.Warning {
		kind = corev1.EventTypeWarning
	}
	return c.do(ctx, c.core.Post().Namespace(namespace).Resource("events").Body(&corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: "node-drainer-"},
		InvolvedObject: about, Reason: event.Reason, Message: display.Plain(event.Message, 1000), Type: kind,
		Source: corev1.EventSource{Component: "node-drainer"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}), nil)
}
