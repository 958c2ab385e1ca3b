package steptest

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/internal/eviction"
)

// Trait changes a pod before it is made.
type Trait = func(*corev1.Pod)

// Order puts a pod in a tier of eviction.
func Order(tier int) Trait {
	return func(p *corev1.Pod) { p.Annotations[eviction.AnnotationOrder] = strconv.Itoa(tier) }
}

// Claiming makes a pod use the claim of a volume that AttachVolume has made.
func Claiming(volume string) Trait {
	return func(p *corev1.Pod) {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: volume + "-claim"}}
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: volume, VolumeSource: source})
	}
}

// Grace gives a pod another grace period.
func Grace(period time.Duration) Trait {
	return func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64(period / time.Second)) }
}

// Protected has a pod ask to be waited for.
func Protected(p *corev1.Pod) { p.Annotations[eviction.AnnotationDrain] = "wait" }

// Critical puts a pod in the last of the default tiers.
func Critical(p *corev1.Pod) { p.Spec.PriorityClassName = "system-cluster-critical" }

const unbudgeted = "unbudgeted"

// Unbudgeted keeps a pod out of the budget that AddFullBudget adds.
func Unbudgeted(p *corev1.Pod) { p.Labels = map[string]string{unbudgeted: "true"} }

// Daemon makes a pod a DaemonSet's, which stays on the node.
func Daemon(p *corev1.Pod) { p.OwnerReferences[0].Kind = "DaemonSet" }

// Finished makes a pod one that has run to its end.
func Finished(p *corev1.Pod) { p.Status = corev1.PodStatus{Phase: corev1.PodSucceeded} }

// AddPod puts a ready pod of a ReplicaSet, with 30 s of grace, on the node.
func (w *World) AddPod(name string, traits ...Trait) {
	w.t.Helper()
	pod := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Annotations: map[string]string{},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name, UID: "owner", Controller: new(true)}},
		},
		Spec:   corev1.PodSpec{NodeName: NodeName, Containers: []corev1.Container{{Name: "main", Image: "none"}}},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
	for _, apply := range traits {
		apply(&pod)
	}
	w.admin(http.MethodPost, podsPath, pod, nil)
	w.admin(http.MethodPatch, podsPath+"/"+name+"/status", object{"status": pod.Status}, nil)
}

// StopPod tells a pod to stop. With no kubelet, it then stays until RemovePod.
func (w *World) StopPod(name string) {
	w.t.Helper()
	w.admin(http.MethodDelete, podsPath+"/"+name, nil, nil)
}

// RemovePod does what a kubelet does once a pod has exited.
func (w *World) RemovePod(name string) {
	w.t.Helper()
	w.admin(http.MethodDelete, podsPath+"/"+name+"?gracePeriodSeconds=0", nil, nil)
}

// ExpectStopping fails the test unless exactly these pods, in the order of their names, have been told to stop.
func (w *World) ExpectStopping(names ...string) {
	w.t.Helper()
	if got := w.stopping(); !slices.Equal(got, names) {
		w.t.Errorf("the pods %q are stopping, want %q", got, names)
	}
}

// GraceGiven returns the grace period with which a pod was told to stop, or 0 if it was not.
func (w *World) GraceGiven(name string) time.Duration {
	w.t.Helper()
	var pod corev1.Pod
	w.admin(http.MethodGet, podsPath+"/"+name, nil, &pod)
	if pod.DeletionGracePeriodSeconds == nil {
		return 0
	}
	return time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second
}

// AwaitStopping returns once a step that is running has told the pod to stop.
func (w *World) AwaitStopping(name string) {
	w.t.Helper()
	for giveUpAt := time.Now().Add(patience); !slices.Contains(w.stopping(), name); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(giveUpAt) {
			w.t.Fatalf("pod %s was never told to stop", name)
		}
	}
}

func (w *World) stopping() (names []string) {
	w.t.Helper()
	var pods corev1.PodList
	w.admin(http.MethodGet, podsPath, nil, &pods)
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp != nil {
			names = append(names, pod.Name)
		}
	}
	return names
}

// AddFullBudget adds the budget "default/all", which covers every pod that is not Unbudgeted, and lets none go.
func (w *World) AddFullBudget() {
	w.t.Helper()
	selector := object{"matchExpressions": []object{{"key": unbudgeted, "operator": "DoesNotExist"}}}
	w.admin(http.MethodPost, budgetsPath, object{"metadata": object{"name": "all"}, "spec": object{"minAvailable": 2, "selector": selector}}, nil)
	w.SetBudgetRoom(0)
}

// SetBudgetRoom does what the disruption controller does when the number of healthy pods changes.
func (w *World) SetBudgetRoom(allowed int) {
	w.t.Helper()
	status := object{"observedGeneration": 1, "disruptionsAllowed": allowed, "currentHealthy": 2 + allowed, "desiredHealthy": 2, "expectedPods": 3}
	w.admin(http.MethodPatch, budgetsPath+"/all/status", object{"status": status}, nil)
}

// AttachVolume attaches a volume to the node, and binds a claim to it.
func (w *World) AttachVolume(name string) {
	w.t.Helper()
	w.admin(http.MethodPost, claimsPath, object{"metadata": object{"name": name + "-claim"}, "spec": object{
		"volumeName": name, "accessModes": []string{"ReadWriteOnce"}, "resources": object{"requests": object{"storage": "1Gi"}},
	}}, nil)
	w.admin(http.MethodPost, attachmentsPath, object{"metadata": object{"name": name}, "spec": object{
		"attacher": "ebs.csi.aws.com", "nodeName": NodeName, "source": object{"persistentVolumeName": name},
	}}, nil)
}

// DetachVolume does what the attach/detach controller does once a volume is free.
func (w *World) DetachVolume(name string) {
	w.t.Helper()
	w.admin(http.MethodDelete, attachmentsPath+"/"+name, nil, nil)
}

// AddBudget adds a budget with a status of the test's choosing.
func (w *World) AddBudget(budget policyv1.PodDisruptionBudget) {
	w.t.Helper()
	w.admin(http.MethodPost, budgetsPath, budget, nil)
	w.admin(http.MethodPatch, budgetsPath+"/"+budget.Name+"/status", object{"status": budget.Status}, nil)
}

// TryEviction returns the API server's answer to an eviction that is only a dry run.
func (w *World) TryEviction(pod string) error {
	body := object{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": object{"name": pod}}
	return w.server.request(w.server.adminToken, http.MethodPost, podsPath+"/"+pod+"/eviction?dryRun=All", body, nil)
}

var refusalsMetric = regexp.MustCompile(`(?m)^apiserver_request_total\{code="429",.*dry_run="",.*subresource="eviction",.*\} (\d+)$`)

// CountRefusedEvictions returns a function that fails the test unless budgets have refused so many evictions since.
func (w *World) CountRefusedEvictions() (expect func(want int)) {
	w.t.Helper()
	before := w.refusedEvictions()
	return func(want int) {
		w.t.Helper()
		if got := w.refusedEvictions() - before; got != want {
			w.t.Errorf("budgets have refused %d evictions, want %d", got, want)
		}
	}
}

// refusedEvictions returns the API server's own count, which includes those of earlier tests.
func (w *World) refusedEvictions() int {
	w.t.Helper()
	var metrics string
	w.admin(http.MethodGet, "/metrics", nil, &metrics)
	found := refusalsMetric.FindStringSubmatch(metrics)
	if found == nil {
		return 0
	}
	count, err := strconv.Atoi(found[1])
	w.must(err)
	return count
}
