package main

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/realnode"
)

const (
	appLabel = "app"
	appPort  = 8080

	nginxSettings = `daemon off;
pid /var/lib/nginx/pid;
events {}
http {
  access_log off;
  server { listen 8080; return 200 $hostname; }
}`
)

func (w workload) labels() map[string]string { return map[string]string{appLabel: w.name} }

// serviceName is also that of the way's target group and binding.
func (w workload) serviceName(way way) string {
	return w.name + "-" + strings.ToLower(strings.Fields(string(way))[0])
}

// launch creates a workload's controller and budget.
func (r *round) launch(ctx context.Context, w workload) error {
	client, create := r.Cluster.Client, metav1.CreateOptions{}
	name, selector, replicas := metav1.ObjectMeta{Name: w.name}, &metav1.LabelSelector{MatchLabels: w.labels()}, int32(w.replicas)
	pod := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: w.labels()}, Spec: w.podSpec(r.workers[0].Name)}
	if r.Drainer == byOptOut {
		pod.Annotations = map[string]string{"node-drainer/out-of-rotation": "false"}
	}
	if w.nginx {
		settings := &corev1.ConfigMap{ObjectMeta: name, Data: map[string]string{"nginx.conf": nginxSettings}}
		if _, err := client.CoreV1().ConfigMaps(r.namespace).Create(ctx, settings, create); err != nil {
			return err
		}
	}
	if w.budget {
		budget := &policyv1.PodDisruptionBudget{ObjectMeta: name, Spec: policyv1.PodDisruptionBudgetSpec{Selector: selector, MaxUnavailable: new(intstr.FromInt(1))}}
		if _, err := client.PolicyV1().PodDisruptionBudgets(r.namespace).Create(ctx, budget, create); err != nil {
			return err
		}
	}
	if w.stateful {
		set := &appsv1.StatefulSet{ObjectMeta: name, Spec: appsv1.StatefulSetSpec{Replicas: &replicas, Selector: selector, Template: pod}}
		_, err := client.AppsV1().StatefulSets(r.namespace).Create(ctx, set, create)
		return err
	}
	deployment := &appsv1.Deployment{ObjectMeta: name, Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: selector, Template: pod}}
	_, err := client.AppsV1().Deployments(r.namespace).Create(ctx, deployment, create)
	return err
}

// podSpec has a readiness probe, and nothing else that prepares a pod for a drain.
func (w workload) podSpec(drainedNode string) corev1.PodSpec {
	spec := corev1.PodSpec{Containers: []corev1.Container{{
		Name: "app", Image: realnode.Image, ImagePullPolicy: corev1.PullNever,
		ReadinessProbe: &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt(appPort)}}},
	}}}
	if w.graceful {
		spec.Containers[0].Args = []string{"-graceful"}
	}
	if w.gated {
		spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: sandbox.Controller.Gate(w.serviceName(ipTargets))}}
	}
	if w.nginx {
		runNginx(&spec, w.name)
	}
	if w.placement == spread {
		spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule,
			LabelSelector: &metav1.LabelSelector{MatchLabels: w.labels()}, NodeTaintsPolicy: new(corev1.NodeInclusionPolicyHonor),
		}}
		return spec
	}
	preference := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{drainedNode}}
	if w.placement == offDrainedNode {
		preference.Operator = corev1.NodeSelectorOpNotIn
	}
	spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{
		{Weight: 100, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{preference}}},
	}}}
	return spec
}

// runNginx has the container run the machine's own nginx, which spares every machine a second image.
func runNginx(spec *corev1.PodSpec, configMap string) {
	container := &spec.Containers[0]
	container.Command = []string{"/usr/sbin/nginx", "-e", "stderr", "-c", "/settings/nginx.conf"}
	// As root it would look for a user to change to.
	container.SecurityContext = &corev1.SecurityContext{RunAsUser: new(int64(65534))}
	mount := func(path string, source corev1.VolumeSource) {
		name := fmt.Sprint("volume-", len(spec.Volumes))
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path, ReadOnly: source.EmptyDir == nil})
	}
	for _, path := range []string{"/usr", "/lib", "/lib64"} {
		mount(path, corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}})
	}
	mount("/settings", corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: configMap}}})
	mount("/var/lib/nginx", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
}

// checkPlacement makes sure that the drained node has the pods that the case is about. A roll moves them all anyway.
func (r *round) checkPlacement() error {
	for _, w := range r.workloads {
		found, want := 0, map[placement]int{spread: 1, onDrainedNode: w.replicas}[w.placement]
		for _, pod := range r.timeline.podsOf(w.name) {
			if pod.Spec.NodeName == r.workers[0].Name {
				found++
			}
		}
		// Of four nodes, a workload that is spread may have left out the first.
		if found != want && !r.roll && (!r.zone || w.placement != spread) {
			return fmt.Errorf("%s has %d pods of %s, and not %d", r.workers[0].Name, found, w.name, want)
		}
	}
	return nil
}
