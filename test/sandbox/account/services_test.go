package account_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/nodedrainer/node-drainer/test/sandbox/account"
)

func TestNoHookDelaysASpotReclaim(t *testing.T) {
	f, ctx := newFixture(t, account.Options{}), t.Context()
	client := ec2.NewFromConfig(f.admin)
	check(f.PutHook("workers", account.Hook{Name: "ours"}))
	id := f.addWorker()
	must(client.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{id}, Tags: []ec2types.Tag{{Key: new("mark"), Value: new("<1>")}}}))
	must(client.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: []string{id}, Tags: []ec2types.Tag{{Key: new("cluster")}}}))
	must(f.InterruptSpot(id, account.Interruption{Time: time.Now().Add(-account.Notice)}))
	equal(t, "action", f.awaitEvent("EC2 Spot Instance Interruption Warning")["instance-action"], "terminate")
	f.awaitEvent(terminateEvent)

	byID := &ec2.DescribeInstancesInput{InstanceIds: []string{id}}
	dead := must(client.DescribeInstances(ctx, byID)).Reservations[0].Instances[0]
	equal(t, "instance", []string{string(dead.State.Name), *dead.PrivateDnsName, *dead.Tags[1].Value}, []string{"terminated", "", "<1>"})
	check(f.Forget(id))
	equal(t, "unknown by ID", code(client.DescribeInstances(ctx, byID)), "InvalidInstanceID.NotFound")
	byFilter := &ec2.DescribeInstancesInput{Filters: []ec2types.Filter{{Name: new("instance-id"), Values: []string{id}}}}
	equal(t, "unknown by filter", len(must(client.DescribeInstances(ctx, byFilter)).Reservations), 0)
}

func TestScheduledEventsFollowHealth(t *testing.T) {
	f := newFixture(t, account.Options{})
	id := f.addWorker()
	scheduled := func() ec2types.InstanceStatusEvent {
		return must(ec2.NewFromConfig(f.admin).DescribeInstanceStatus(t.Context(), nil)).InstanceStatuses[0].Events[0]
	}
	start := time.Date(2030, 6, 3, 5, 0, 0, 0, time.UTC)
	eventARN := must(f.ScheduleMaintenance(account.Maintenance{Instances: []string{id}, Start: start}))
	equal(t, "announced", f.awaitEvent("AWS Health Event")["startTime"], "Mon, 3 Jun 2030 05:00:00 GMT")
	check(f.RescheduleMaintenance(eventARN, start.Add(time.Hour)))
	equal(t, "rescheduled", scheduled().NotBefore.Sub(start), time.Hour)

	f.Observe(fmt.Appendf(nil, `{"source":"aws.health","detail":{"eventArn":%q,"service":"EC2","statusCode":"closed",
		"eventTypeCategory":"scheduledChange","startTime":"Mon, 03 Jun 2030 06:00:00 GMT",
		"affectedEntities":[{"entityValue":"arn:aws:ec2:us-east-1:111122223333:instance/%s"}]}}`, eventARN, id))
	equal(t, "withdrawn", strings.HasPrefix(*scheduled().Description, "[Canceled]"), true)
}

func TestTargetsDrainPortByPort(t *testing.T) {
	f, ctx := newFixture(t, account.Options{}), t.Context()
	client, id := elbv2.NewFromConfig(f.admin), f.addWorker()
	group := f.PutTargetGroup(account.TargetGroup{Name: "web", DeregistrationDelay: time.Hour})
	check(f.RegisterTarget("web", id, 80, 8080))
	states := func(targets ...elbv2types.TargetDescription) (states []string) {
		out := must(client.DescribeTargetHealth(ctx, &elbv2.DescribeTargetHealthInput{TargetGroupArn: &group, Targets: targets}))
		for _, d := range out.TargetHealthDescriptions {
			states = append(states, fmt.Sprint(*d.Target.Port, " ", d.TargetHealth.State))
		}
		return states
	}
	deregister := func(targets ...elbv2types.TargetDescription) string {
		return code(client.DeregisterTargets(ctx, &elbv2.DeregisterTargetsInput{TargetGroupArn: &group, Targets: targets}))
	}

	equal(t, "deregister", deregister(elbv2types.TargetDescription{Id: &id}), "")
	equal(t, "by ID alone", states(), []string{"80 draining", "8080 healthy"})
	f.PutTargetGroup(account.TargetGroup{Name: "web"})
	second := elbv2types.TargetDescription{Id: &id, Port: new(int32(8080))}
	equal(t, "deregister", deregister(second), "")
	equal(t, "drained, in the list", states(), []string{"80 draining"})
	equal(t, "drained, by name", states(second), []string{"8080 unused"})
	f.DeleteTargetGroup("web")
	equal(t, "vanished", deregister(second), "TargetGroupNotFound")
}

func TestClassicInstancesDrainInService(t *testing.T) {
	f, ctx := newFixture(t, account.Options{}), t.Context()
	client, id := elb.NewFromConfig(f.admin), f.addWorker()
	instances := []elbtypes.Instance{{InstanceId: &id}}
	afterDeregistering := func(lb account.ClassicBalancer) string {
		f.PutClassicBalancer(lb)
		must(client.RegisterInstancesWithLoadBalancer(ctx, &elb.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: &lb.Name, Instances: instances}))
		must(client.DeregisterInstancesFromLoadBalancer(ctx, &elb.DeregisterInstancesFromLoadBalancerInput{LoadBalancerName: &lb.Name, Instances: instances}))
		state := must(client.DescribeInstanceHealth(ctx, &elb.DescribeInstanceHealthInput{LoadBalancerName: &lb.Name, Instances: instances})).InstanceStates[0]
		return *state.State + ": " + *state.Description
	}
	equal(t, "busy", afterDeregistering(account.ClassicBalancer{Name: "busy", DrainingTimeout: time.Hour}),
		"InService: Instance deregistration currently in progress.")
	equal(t, "idle", afterDeregistering(account.ClassicBalancer{Name: "idle", DrainingTimeout: time.Hour, ConnectionsLast: 1}),
		"OutOfService: Instance is not currently registered with the LoadBalancer.")
}

func TestELBDescribesPageAndShareOneBucket(t *testing.T) {
	f, ctx := newFixture(t, account.Options{ELBDescribes: account.Rate{Burst: 3}}), t.Context()
	client := elbv2.NewFromConfig(f.admin)
	var arns []string
	for i := range 500 {
		arns = append(arns, f.PutTargetGroup(account.TargetGroup{Name: fmt.Sprint("group-", i)}))
	}
	first := must(client.DescribeTargetGroups(ctx, nil))
	second := must(client.DescribeTargetGroups(ctx, &elbv2.DescribeTargetGroupsInput{Marker: first.NextMarker}))
	equal(t, "pages", []int{len(first.TargetGroups), len(second.TargetGroups)}, []int{400, 100})
	equal(t, "21 tags", code(client.DescribeTags(ctx, &elbv2.DescribeTagsInput{ResourceArns: arns[:21]})), "ValidationError")
	equal(t, "a fourth call", code(elb.NewFromConfig(f.admin).DescribeLoadBalancers(ctx, nil)), "Throttling")
}

func TestClustersSecretsAndMessages(t *testing.T) {
	f, ctx := newFixture(t, account.Options{}), t.Context()
	f.PutCluster(account.Cluster{Name: "prod", CA: []byte("pem")})
	cluster := must(eks.NewFromConfig(f.admin).DescribeCluster(ctx, &eks.DescribeClusterInput{Name: new("prod")})).Cluster
	equal(t, "cluster", []string{*cluster.CertificateAuthority.Data, string(cluster.AccessConfig.AuthenticationMode)}, []string{"cGVt", "API_AND_CONFIG_MAP"})

	secretARN := f.PutSecret("kubeconfig", "old")
	f.PutSecret("kubeconfig", "new")
	secrets := secretsmanager.NewFromConfig(f.role("reader",
		`{"Effect":"Allow","Action":"secretsmanager:GetSecretValue","Resource":"arn:aws:secretsmanager:*:*:secret:kubeconfig-??????"}`))
	for _, id := range []string{"kubeconfig", secretARN} {
		equal(t, id, *must(secrets.GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &id})).SecretString, "new")
	}

	topic := f.CreateTopic("alerts")
	must(sns.NewFromConfig(f.admin).Publish(ctx, &sns.PublishInput{TopicArn: &topic, Message: new("a & b")}))
	equal(t, "notification", f.Notifications(topic)[0].Message, "a & b")

	check(f.Enqueue(f.CreateQueue("dead"), "letter", nil))
	queues := sqs.NewFromConfig(f.admin)
	url := must(queues.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: new("dead")})).QueueUrl
	equal(t, "message", *must(queues.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: url})).Messages[0].Body, "letter")
}

func TestLogsFilterAndPage(t *testing.T) {
	f := newFixture(t, account.Options{})
	f.AppendLog("steps", "evict", "i-1 first", "i-2 other", "i-1 second")
	input := &cloudwatchlogs.FilterLogEventsInput{
		LogGroupName: new("steps"), FilterPattern: new(`"i-1"`), Limit: new(int32(1)), StartTime: new(time.Now().Add(-time.Hour).UnixMilli()),
	}
	var lines []string
	for p := cloudwatchlogs.NewFilterLogEventsPaginator(cloudwatchlogs.NewFromConfig(f.admin), input); p.HasMorePages(); {
		lines = append(lines, *must(p.NextPage(t.Context())).Events[0].Message)
	}
	equal(t, "lines", lines, []string{"i-1 first", "i-1 second"})
}
