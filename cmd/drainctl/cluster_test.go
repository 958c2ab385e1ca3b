package main

import (
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func TestContextFor(t *testing.T) {
	const prod = "arn:aws:eks:eu-west-1:111122223333:cluster/prod"
	file := &clientcmdapi.Config{CurrentContext: "viewer", Contexts: map[string]*clientcmdapi.Context{
		"admin": {Cluster: prod}, "viewer": {Cluster: prod},
		"me@staging": {Cluster: "staging.eu-west-1.eksctl.io"}, "old": {Cluster: "k8s.example.com"},
	}}
	for cluster, want := range map[string]string{"prod": "viewer", "staging": "me@staging", "k8s.example.com": "old", "rod": "", "k8s": ""} {
		if got := contextFor(file, cluster); got != want {
			t.Errorf("cluster %s: got context %q, want %q", cluster, got, want)
		}
	}
}
