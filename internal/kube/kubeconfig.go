package kube

import (
	"errors"
	"net/url"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// ReadKubeconfig returns the connection of a stored kubeconfig's current context. Its errors never
// quote the kubeconfig, which is a secret.
func ReadKubeconfig(text []byte) (*rest.Config, error) {
	file, err := clientcmd.Load(text)
	if err != nil {
		return nil, errors.New("is not a valid kubeconfig")
	}
	if file.CurrentContext == "" && len(file.Contexts) == 1 {
		for name := range file.Contexts {
			file.CurrentContext = name
		}
	}
	current := file.Contexts[file.CurrentContext]
	if current == nil || file.Clusters[current.Cluster] == nil || file.AuthInfos[current.AuthInfo] == nil {
		return nil, errors.New("has no current-context with a cluster and a user")
	}
	cluster, user := file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo]
	server, err := url.Parse(cluster.Server)
	switch {
	case user.Exec != nil || user.AuthProvider != nil:
		return nil, errors.New("uses an exec plugin or auth provider, which a function cannot run")
	case user.TokenFile != "" || user.ClientCertificate != "" || user.ClientKey != "" || cluster.CertificateAuthority != "":
		return nil, errors.New("refers to files, which a function does not have")
	case err != nil || server.Scheme != "https" || server.User != nil:
		return nil, errors.New("needs an https server, without a user name in its URL")
	}
	connection, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, errors.New("has a cluster or user that is not valid")
	}
	return connection, nil
}
