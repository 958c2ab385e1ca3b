package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/doctor"
	"github.com/nodedrainer/node-drainer/internal/steptest"
)

func TestMain(m *testing.M) { steptest.Main(m) }

func healthy(t *testing.T) *steptest.World {
	w := steptest.NewInCluster(t)
	w.GroupIs(steptest.Cluster, cloud.InService)
	w.HooksAre(steptest.Stack)
	w.AWS.Answer(&ec2.DescribeInstancesOutput{})
	w.AWS.Refuse("DescribeTargetGroups", "TargetGroupNotFound", "there is none")
	return w
}

func TestEachFaultIsFoundAndNoOther(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(*steptest.World)
		want  string
	}{
		"none":              {func(*steptest.World) {}, ""},
		"unknown identity":  {(*steptest.World).SignInUnknown, "cluster prod: RoleNotMapped"},
		"no RBAC":           {(*steptest.World).SignInAsStranger, "cluster prod: VerbNotGranted: does not grant get nodes"},
		"no hook":           {func(w *steptest.World) { w.HooksAre("backup") }, "group workers: lacks the hook node-drainer"},
		"no group":          {func(w *steptest.World) { w.GroupIs("staging", cloud.InService) }, "Auto Scaling: no group is selected"},
		"no IAM permission": {func(w *steptest.World) { w.AWS.Refuse("DescribeTargetGroups", "AccessDenied", "no") }, "AWS: IAMPermissionMissing"},
	} {
		t.Run(name, func(t *testing.T) {
			w := healthy(t)
			c.fault(w)
			report, err := examine(t.Context(), w.Env, doctor.Question{Scope: doctor.Everything})
			if err != nil {
				t.Fatal(err)
			}
			var faults []string
			for _, check := range report.Checks {
				if check.Fix != "" {
					faults = append(faults, check.Subject+": "+check.Finding)
				}
			}
			if got := strings.Join(faults, "\n"); !strings.HasPrefix(got, c.want) || len(faults) != min(len(c.want), 1) {
				t.Errorf("it found %q, want %q", faults, c.want)
			}
		})
	}
}

// The sweep asks this every minute, so it must read nothing of AWS but the way in.
func TestTheSignInScopeOnlyListsTheClustersThatLetUsIn(t *testing.T) {
	w := steptest.NewInCluster(t)
	report, err := examine(t.Context(), w.Env, doctor.Question{Scope: doctor.SignIn})
	if err != nil || !slices.Equal(report.LetIn, []string{steptest.Cluster}) {
		t.Errorf("got %q and %v", report.LetIn, err)
	}

	w.SignInUnknown()
	if report, err = examine(t.Context(), w.Env, doctor.Question{Scope: doctor.SignIn}); err != nil || len(report.LetIn) > 0 {
		t.Errorf("once the identity is refused, got %q and %v", report.LetIn, err)
	}
}

func TestTheSettingsScopeMakesNoCall(t *testing.T) {
	w := steptest.New(t)
	report, err := examine(t.Context(), w.Env, doctor.Question{Scope: doctor.SettingsOnly})
	if err != nil || len(report.Checks) > 0 || report.Settings.Clusters[0].Name != steptest.Cluster {
		t.Errorf("got %+v and %v", report, err)
	}
}
