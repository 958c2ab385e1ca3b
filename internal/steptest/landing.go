package steptest

import (
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/serving"
)

// Moved adds a ReplicaSet or a StatefulSet of one replica, whose pod the drain has seen leave just now. No controller
// makes another: use AddPod with Replacing.
func (w *World) Moved(kind, name string) {
	w.t.Helper()
	labels := object{"app": name}
	template := object{"metadata": object{"labels": labels}, "spec": object{"containers": []object{{"name": "main", "image": "none"}}}}
	spec := object{"replicas": 1, "selector": object{"matchLabels": labels}, "template": template}
	w.admin(http.MethodPost, controllersPath(kind), object{"metadata": object{"name": name}, "spec": spec}, nil)
	w.t.Cleanup(func() { w.admin(http.MethodDelete, controllersPath(kind), nil, nil) })

	// The API server stamps the new pod with the real time.
	rules := eviction.Rules{Now: time.Now()}
	pod := eviction.Pod{Ready: true, OwnerKind: kind, OwnerName: name, Workload: serving.ID{Kind: kind, Namespace: "default", Name: name}}
	w.Doc.Landing.See(eviction.Plan{{Pod: pod, Verdict: eviction.Evict}}, rules)
	w.Doc.Landing.See(nil, rules)
}

func controllersPath(kind string) string {
	return "/apis/apps/v1/namespaces/default/" + strings.ToLower(kind) + "s"
}

// Replacing makes a pod that of a controller which Moved has added, on another node.
func Replacing(kind, name string) Trait {
	return func(p *corev1.Pod) {
		p.Labels, p.Spec.NodeName = map[string]string{"app": name}, "elsewhere"
		p.OwnerReferences[0].Kind, p.OwnerReferences[0].Name = kind, name
	}
}

// ChangeController merges a JSON patch into a controller that Moved has added. The name may end in "/status".
func (w *World) ChangeController(kind, name string, patch map[string]any) {
	w.t.Helper()
	w.admin(http.MethodPatch, controllersPath(kind)+"/"+name, patch, nil)
}

// WarnAbout records a warning on an object, as its controller would.
func (w *World) WarnAbout(kind, name, reason, message string) {
	w.t.Helper()
	w.admin(http.MethodPost, eventsPath, corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "warning-"}, Type: corev1.EventTypeWarning, Reason: reason, Message: message,
		InvolvedObject: corev1.ObjectReference{Kind: kind, Namespace: "default", Name: name},
	}, nil)
}
