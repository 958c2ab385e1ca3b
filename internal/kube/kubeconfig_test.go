package kube

import (
	"strings"
	"testing"
)

const kubeconfig = `apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: drainer}}]
clusters: [{name: lab, cluster: {server: "https://api.example.com"}}]
users: [{name: drainer, user: {token: hunter2}}]
`

func TestAKubeconfigGivesItsServerAndToken(t *testing.T) {
	for name, text := range map[string]string{
		"plain":               kubeconfig,
		"saved on Windows":    "\ufeff" + strings.ReplaceAll(kubeconfig, "\n", "\r\n"),
		"one unnamed context": strings.Replace(kubeconfig, "current-context: lab\n", "", 1),
	} {
		if connection, err := ReadKubeconfig([]byte(text)); err != nil || connection.Host != "https://api.example.com" || connection.BearerToken != "hunter2" {
			t.Errorf("%s: got %v, %v", name, connection, err)
		}
	}
}

func TestARefusedKubeconfigIsNeverQuoted(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{"token: hunter2", "exec: {apiVersion: client.authentication.k8s.io/v1, command: hunter2}", "exec plugin"},
		{"token: hunter2", "auth-provider: {name: oidc, config: {id-token: hunter2}}", "auth provider"},
		{"token: hunter2", "tokenFile: /hunter2", "files"},
		{"token: hunter2", "client-key: /hunter2", "files"},
		{"token: hunter2", "token: [hunter2]", "not a valid kubeconfig"},
		{"token: hunter2", "token: *hunter2", "not a valid kubeconfig"},
		{"token: hunter2", "token: hunter2, username: hunter2, password: hunter2", "not valid"},
		{"https://", "http://", "https"},
		{"https://", "https://me:hunter2@", "user name"},
		{"current-context: lab", "current-context: hunter2", "current-context"},
		{kubeconfig, "hunter2", "not a valid kubeconfig"},
		{kubeconfig, "", "current-context"},
	} {
		_, err := ReadKubeconfig([]byte(strings.Replace(kubeconfig, c.old, c.new, 1)))
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", c.new, err, c.want)
		}
	}
}
