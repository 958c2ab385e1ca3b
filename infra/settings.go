package infra

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"

	"github.com/nodedrainer/node-drainer/internal/config"
)

const (
	// A function's environment holds 4 KB, of which names and ARNs take the rest.
	maxSettingsSize = 3700
	// tokenAllowance is added for each value that only the deploy will tell.
	tokenAllowance = 64
	// settingsFile is in the layer, which Lambda unpacks into /opt.
	settingsFile = "node-drainer.json"
)

// delivery is how the settings reach the functions: in their environment or, if they outgrow that, in a
// layer. Either is part of a function's configuration, so no drain makes a call for them.
type delivery struct {
	// variable is the value of config.EnvSettings, and forHooks what the custom resource needs.
	variable, forHooks string
	// file is empty unless there is to be a layer. It has the CAs too, which otherwise go into secrets.
	file  string
	layer awslambda.ILayerVersion
}

// deliveryOf leaves out what is the stack's business alone.
func deliveryOf(settings Settings) (delivery, error) {
	settings.Network, settings.Existing = config.Network{}, config.Existing{}
	whole, wholeErr := json.Marshal(settings)
	settings.Clusters = slices.Clone(settings.Clusters)
	for i := range settings.Clusters {
		settings.Clusters[i].CA = ""
	}
	text, err := json.Marshal(settings)
	settings.Policies, settings.Steps = nil, config.Steps{}
	forHooks, hooksErr := json.Marshal(settings)
	if err = errors.Join(wholeErr, err, hooksErr); err != nil {
		return delivery{}, fmt.Errorf("write the settings: %w", err)
	}
	// Lambda measures the variables as JSON, so every quote counts twice. The role has a variable of its own too.
	size := func(variable string) int {
		return len(strconv.Quote(variable)) + tokenAllowance*strings.Count(variable, "${Token[") + len(settings.ClusterRoleARN)
	}
	d := delivery{variable: string(text), forHooks: string(forHooks)}
	if size(d.variable) > maxSettingsSize {
		d.file, d.variable = config.Pack(string(whole))
	}
	// A token's own text is gone by the time Lambda measures.
	if count := strings.Count(d.variable, "${Token["); d.file != "" && count*tokenAllowance+len(settings.ClusterRoleARN) > maxSettingsSize-100 {
		return d, fmt.Errorf("%d values in the settings are known only at deploy, which is more than a function's environment holds: "+
			"write some of the names out, or use hooks.tag or discoverClusters", count)
	}
	return d, nil
}

func (d *NodeDrainer) addSettingsLayer() error {
	if d.file == "" {
		return nil
	}
	folder, err := filepath.Abs(filepath.Join(*awscdk.Stage_Of(d.Construct).Outdir(), "node-drainer-settings", *d.Node().Addr()))
	if err == nil {
		// Lambda reads the file as a user who does not own it, whatever the umask here.
		path := filepath.Join(folder, settingsFile)
		err = errors.Join(os.MkdirAll(folder, 0o755), os.WriteFile(path, []byte(d.file), 0o644), os.Chmod(path, 0o644))
	}
	if err != nil {
		return fmt.Errorf("write the settings: %w", err)
	}
	d.layer = awslambda.NewLayerVersion(d.Construct, new("Settings"), &awslambda.LayerVersionProps{
		Code: awslambda.Code_FromAsset(&folder, nil), Description: new("The settings of node-drainer"),
	})
	return nil
}

// deliverTo gives a function its settings.
func (d delivery) deliverTo(function awslambda.Function) {
	function.AddEnvironment(new(config.EnvSettings), &d.variable, nil)
	if d.layer != nil {
		function.AddLayers(d.layer)
		function.AddEnvironment(new(config.EnvSettingsFile), new("/opt/"+settingsFile), nil)
	}
}
