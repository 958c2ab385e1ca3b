package soak

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/test/sandbox/account"
)

const tokenPrefix = "k8s-aws-v1."

// witnessRelease reads the cluster while the first call that will complete the hook waits. The pod
// watch is a moment behind, and so cannot say what was there at that instant. If the API server is
// away the call goes ahead: nothing can leave the cluster until it is back.
func (r *run) witnessRelease() {
	r.mu.Lock()
	if r.released == nil {
		released := make(chan struct{})
		r.released = released
		go func() {
			defer close(released)
			_ = r.insist(r.readLeftovers) // The checks miss the record if this fails.
			r.witnessNode()
		}()
	}
	released := r.released
	r.mu.Unlock()
	select {
	case <-released:
	case <-time.After(2 * time.Second):
	}
}

func (r *run) readLeftovers(ctx context.Context) error {
	pods, err := r.Kube.CoreV1().Pods(r.Namespace).List(ctx, metav1.ListOptions{
		FieldSelector: "spec.nodeName=" + r.leaving.Name, LabelSelector: "app!=" + daemonApp,
	})
	if err != nil {
		return err
	}
	attachments, err := r.Kube.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var left leftovers
	for _, pod := range pods.Items {
		left.Pods = append(left.Pods, pod.Name)
	}
	for _, attachment := range attachments.Items {
		if attachment.Spec.NodeName == r.leaving.Name {
			left.Volumes = append(left.Volumes, *attachment.Spec.Source.PersistentVolumeName)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen.AtRelease = &left
	return nil
}

// witnessNode keeps the Node as it is now, since it may be deleted once its instance is dead.
func (r *run) witnessNode() {
	_ = r.insist(func(ctx context.Context) error { // The checks miss the record if this fails.
		r.mu.Lock()
		taints := slices.Clone(r.othersTaints)
		r.mu.Unlock()
		node, err := r.Kube.CoreV1().Nodes().Get(ctx, r.leaving.Name, metav1.GetOptions{})
		if err == nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.seen.Node, r.seen.OthersTaints = node, taints
		}
		return ignoreNotFound(err)
	})
}

// noteBudget keeps no count from a watch that a restart broke: it catches up in the order of names,
// not of time. The audit log still shows every way round a budget.
func (r *run) noteBudget(name string, floor, lowest int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.Restart {
		r.seen.Budgets = append(r.seen.Budgets, budget{name, floor, lowest})
	}
}

// noteToken learns the secrets in a request's token, so that they are found even outside a token.
func (r *run) noteToken(request *http.Request) {
	encoded := strings.TrimPrefix(request.Header.Get("Authorization"), "Bearer "+tokenPrefix)
	presigned, _ := base64.RawURLEncoding.DecodeString(encoded) // What is no token yields nothing.
	_, rawQuery, _ := strings.Cut(string(presigned), "?")
	query, _ := url.ParseQuery(rawQuery)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, secret := range []string{encoded, query.Get("X-Amz-Signature"), query.Get("X-Amz-Security-Token")} {
		if secret != "" {
			r.secrets[secret] = true
		}
	}
}

func (r *run) collect() records {
	r.mu.Lock()
	released := r.released
	r.mu.Unlock()
	if released != nil {
		<-released
	}
	r.witnessNode()

	r.mu.Lock()
	all := r.seen
	all.Secrets = append(slices.Collect(maps.Keys(r.secrets)), tokenPrefix)
	r.mu.Unlock()
	all.Stack, all.NodeName, all.InstanceID = r.Name, r.leaving.Name, r.leaving.InstanceID
	all.NoticeArrived, all.OthersCordon = r.noticeArrives(), r.OthersCordon
	all.Executions, all.Audit, all.Pods = r.StepFunctions.Executions(), r.Audit(), r.Pods("")
	all.Actions, all.Targets = r.Account.LifecycleActions(""), r.Account.Targets("")
	all.Calls = slices.DeleteFunc(r.Account.Calls(), func(call account.Call) bool { return call.Role == account.AdminARN })
	all.WentDown = r.Account.Instance(r.leaving.InstanceID).WentDown

	var logs, writes strings.Builder
	for _, line := range r.Logs() {
		logs.WriteString(line.Message)
	}
	for _, entry := range all.Audit {
		writes.Write(entry.Body)
	}
	for _, call := range all.Calls {
		fmt.Fprint(&writes, call.Params)
	}
	all.Texts = map[string]string{"the logs": logs.String(), "what was written to the cluster or to AWS": writes.String()}
	for _, e := range all.Executions {
		all.Texts["the history of "+e.Name] = fmt.Sprint(e.History)
	}
	return all
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
