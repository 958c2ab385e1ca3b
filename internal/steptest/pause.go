package steptest

import (
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/ssm/types"

	"github.com/nodedrainer/node-drainer/internal/config"
)

// PauseIs scripts a pause of all clusters that begins now or, for "", none.
func (w *World) PauseIs(reason string) {
	var output ssm.GetParametersOutput
	if reason != "" {
		output.Parameters = []types.Parameter{{Name: new(config.PauseName(Stack, "")), Value: &reason, LastModifiedDate: new(w.Clock.Now())}}
	}
	w.AWS.Answer(&output)
}
