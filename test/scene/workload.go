package scene

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
)

// appLabel holds the name of a pod's workload. Budgets, Services and counts select by it.
const appLabel = "app"

var create = metav1.CreateOptions{}

// Pod runs a pod without a controller, bound to node past the scheduler. Like the other builders
// it labels its pods app=name, and returns when they have started.
func (s *Scene) Pod(name string, node Node, options ...PodOption) {
	s.t.Helper()
	template := s.template(name, options)
	template.Name, template.Spec.NodeName = name, node.Name
	_, err := s.Kube.CoreV1().Pods(s.Namespace).Create(s.ctx, &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, create)
	s.Check(err)
	s.awaitPods(template, 1)
}

// Deployment runs a Deployment.
func (s *Scene) Deployment(name string, replicas int, options ...PodOption) {
	s.t.Helper()
	template := s.template(name, options)
	_, err := s.Kube.AppsV1().Deployments(s.Namespace).Create(s.ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       appsv1.DeploymentSpec{Replicas: new(int32(replicas)), Selector: selector(name), Template: template},
	}, create)
	s.Check(err)
	s.awaitPods(template, replicas)
}

// StatefulSet runs a StatefulSet whose pods start all at once.
func (s *Scene) StatefulSet(name string, replicas int, options ...PodOption) {
	s.t.Helper()
	template := s.template(name, options)
	_, err := s.Kube.AppsV1().StatefulSets(s.Namespace).Create(s.ctx, &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(replicas)), Selector: selector(name), Template: template,
			ServiceName: name, PodManagementPolicy: appsv1.ParallelPodManagement,
		},
	}, create)
	s.Check(err)
	s.awaitPods(template, replicas)
}

// DaemonSet runs a pod on each of the scene's nodes.
func (s *Scene) DaemonSet(name string, options ...PodOption) {
	s.t.Helper()
	template := s.template(name, options)
	daemonSets := s.Kube.AppsV1().DaemonSets(s.Namespace)
	set, err := daemonSets.Create(s.ctx, &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       appsv1.DaemonSetSpec{Selector: selector(name), Template: template},
	}, create)
	s.Check(err)
	s.Eventually("DaemonSet "+name+" has counted its nodes", func() bool {
		set, err = daemonSets.Get(s.ctx, name, metav1.GetOptions{})
		return err == nil && set.Status.DesiredNumberScheduled > 0
	})
	s.awaitPods(template, int(set.Status.DesiredNumberScheduled))
}

// Job runs a Job of one pod. Without CompleteAfter, that has finished when Job returns.
func (s *Scene) Job(name string, options ...PodOption) {
	s.t.Helper()
	template := s.template(name, options)
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	_, err := s.Kube.BatchV1().Jobs(s.Namespace).Create(s.ctx, &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       batchv1.JobSpec{Template: template},
	}, create)
	s.Check(err)
	s.awaitPods(template, 1)
}

// Budget puts a workload's pods under a PodDisruptionBudget of the same name.
func (s *Scene) Budget(app string, maxUnavailable int) {
	s.t.Helper()
	s.NamedBudget(app, app, maxUnavailable)
}

// NamedBudget makes or changes a budget, and returns when its status is up to date.
func (s *Scene) NamedBudget(name, app string, maxUnavailable int) {
	s.t.Helper()
	s.Apply(`apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: %s, namespace: %s}
spec: {maxUnavailable: %d, selector: {matchLabels: {%s: %s}}}`, name, s.Namespace, maxUnavailable, appLabel, app)
	s.Eventually("budget "+name+" has a status", func() bool {
		budget, err := s.Kube.PolicyV1().PodDisruptionBudgets(s.Namespace).Get(s.ctx, name, metav1.GetOptions{})
		return err == nil && budget.Status.ObservedGeneration == budget.Generation
	})
}

// Service puts a LoadBalancer Service of the same name before a workload, and returns when it has
// a ready endpoint.
func (s *Scene) Service(app string, policy corev1.ServiceExternalTrafficPolicy) {
	s.t.Helper()
	_, err := s.Kube.CoreV1().Services(s.Namespace).Create(s.ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: policy, Selector: selector(app).MatchLabels,
			Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(8080)}},
		},
	}, create)
	s.Check(err)
	s.Eventually("Service "+app+" has an endpoint", func() bool {
		list, err := s.Kube.DiscoveryV1().EndpointSlices(s.Namespace).List(s.ctx, metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=" + app})
		return err == nil && len(list.Items) > 0 && len(list.Items[0].Endpoints) > 0
	})
}

// Volume makes a claim that is bound to a CSI volume. Give it to pods with Mounting.
func (s *Scene) Volume(name string, detachAfter time.Duration) {
	s.t.Helper()
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	_, err := s.Kube.CoreV1().PersistentVolumes().Create(s.ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: s.named(name), Annotations: map[string]string{cluster.DetachAfter: detachAfter.String()}},
		Spec: corev1.PersistentVolumeSpec{
			AccessModes: modes, Capacity: size,
			ClaimRef: &corev1.ObjectReference{Namespace: s.Namespace, Name: name},
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: "ebs.csi.aws.com", VolumeHandle: s.named(name)},
			},
		},
	}, create)
	s.Check(err)
	_, err = s.Kube.CoreV1().PersistentVolumeClaims(s.Namespace).Create(s.ctx, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: modes, VolumeName: s.named(name), Resources: corev1.VolumeResourceRequirements{Requests: size},
		},
	}, create)
	s.Check(err)
	s.Eventually("claim "+name+" is bound", func() bool {
		claim, err := s.Kube.CoreV1().PersistentVolumeClaims(s.Namespace).Get(s.ctx, name, metav1.GetOptions{})
		return err == nil && claim.Status.Phase == corev1.ClaimBound
	})
}

// Attached reports whether a volume has a VolumeAttachment on a node.
func (s *Scene) Attached(volume string, node Node) bool {
	s.t.Helper()
	list, err := s.Kube.StorageV1().VolumeAttachments().List(s.ctx, metav1.ListOptions{})
	s.Check(err)
	for _, a := range list.Items {
		if name := a.Spec.Source.PersistentVolumeName; name != nil && *name == s.named(volume) && a.Spec.NodeName == node.Name {
			return a.Status.Attached
		}
	}
	return false
}

func selector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{appLabel: app}}
}

func (s *Scene) template(app string, options []PodOption) corev1.PodTemplateSpec {
	template := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{appLabel: app}, Annotations: map[string]string{}},
		Spec: corev1.PodSpec{
			NodeSelector: map[string]string{sceneLabel: s.Name},
			Containers:   []corev1.Container{{Name: "app", Image: "app"}},
		},
	}
	for _, option := range options {
		option(&template)
	}
	return template
}

// awaitPods returns when count pods have got as far as their script lets them, the scene's record
// has seen that too, and their volumes are attached.
func (s *Scene) awaitPods(template corev1.PodTemplateSpec, count int) {
	s.t.Helper()
	app := template.Labels[appLabel]
	var pods []corev1.Pod
	s.Eventually("the pods of "+app+" have started", func() bool {
		list, err := s.Kube.CoreV1().Pods(s.Namespace).List(s.ctx, metav1.ListOptions{LabelSelector: appLabel + "=" + app})
		if err != nil {
			return false
		}
		pods = list.Items
		started, ready := 0, 0
		for i := range pods {
			if hasStarted(&pods[i]) {
				started++
			}
			if cluster.Ready(&pods[i]) {
				ready++
			}
		}
		return started >= count && s.ReadyPods(app) == ready
	})
	for _, pod := range pods {
		for _, volume := range pod.Spec.Volumes {
			if claim := volume.PersistentVolumeClaim; claim != nil && cluster.Ready(&pod) {
				s.Eventually("volume "+claim.ClaimName+" is attached", func() bool { return s.Attached(claim.ClaimName, Node{Name: pod.Spec.NodeName}) })
			}
		}
	}
}

func hasStarted(pod *corev1.Pod) bool {
	readyAfter, _ := time.ParseDuration(pod.Annotations[cluster.ReadyAfter])
	switch {
	case readyAfter >= time.Minute:
		return pod.Spec.NodeName != ""
	case pod.Annotations[cluster.CrashLoop] == "true":
		return pod.Status.Phase == corev1.PodRunning
	case pod.Labels[batchv1.JobNameLabel] != "" && pod.Annotations[cluster.CompleteAfter] == "":
		return pod.Status.Phase == corev1.PodSucceeded
	}
	return cluster.Ready(pod) || pod.Status.Phase == corev1.PodSucceeded
}
