package account

import (
	"crypto/md5"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

// Message is a message in a queue.
type Message struct {
	Time       time.Time
	Body       string
	Attributes map[string]string
}

type queued struct {
	Message
	id          string
	hiddenUntil time.Time
}

// CreateQueue creates an SQS queue, unless it exists, and returns its ARN. Any URL that ends in its
// name reaches it.
func (a *Account) CreateQueue(name string) string {
	defer a.lock()()
	queueARN := arn("sqs", name)
	if _, exists := a.queues[queueARN]; !exists {
		a.queues[queueARN] = nil
	}
	return queueARN
}

// DeleteQueue deletes a queue.
func (a *Account) DeleteQueue(queueARN string) {
	defer a.lock()()
	delete(a.queues, queueARN)
}

// Enqueue adds a message to a queue, as a service does with a dead letter.
func (a *Account) Enqueue(queueARN, body string, attributes map[string]string) error {
	defer a.lock()()
	_, err := a.enqueue(queueARN, body, attributes)
	return err
}

// Messages returns the messages in a queue, oldest first, including those that are hidden.
func (a *Account) Messages(queueARN string) []Message {
	defer a.lock()()
	return convert(a.queues[queueARN], func(m *queued) Message { return m.Message })
}

func (a *Account) findQueue(queueARN string) ([]*queued, error) {
	if messages, exists := a.queues[queueARN]; exists {
		return messages, nil
	}
	return nil, badRequest("QueueDoesNotExist", "The specified queue does not exist.")
}

func (a *Account) enqueue(queueARN, body string, attributes map[string]string) (*queued, error) {
	messages, err := a.findQueue(queueARN)
	if err != nil {
		return nil, err
	}
	m := &queued{id: newUUID(), Message: Message{Time: time.Now(), Body: body, Attributes: copyTags(attributes)}}
	a.queues[queueARN] = append(messages, m)
	return m, nil
}

// checksum is what the SDKs verify a body by.
func (m *queued) checksum() string { return fmt.Sprintf("%x", md5.Sum([]byte(m.Body))) }

var sqsOperations = map[string]operation{
	"GetQueueUrl":    {namedQueue, (*Account).getQueueURL},
	"SendMessage":    {namedQueue, (*Account).sendMessage},
	"ReceiveMessage": {namedQueue, (*Account).receiveMessage},
	"DeleteMessage":  {namedQueue, (*Account).deleteMessage},
}

// queueIn returns the ARN of the queue that a request names, by URL or by name.
func queueIn(p wire.Params) string { return arn("sqs", path.Base(p["QueueUrl"]+p["QueueName"])) }

func namedQueue(_ *Account, p wire.Params) []resource { return []resource{{arn: queueIn(p)}} }

func (a *Account) getQueueURL(req *request) (wire.Object, error) {
	_, err := a.findQueue(queueIn(req.params))
	return wire.Object{"QueueUrl": "http://" + path.Join(req.host, ID, req.params["QueueName"])}, err
}

func (a *Account) sendMessage(req *request) (wire.Object, error) {
	attributes := map[string]string{}
	for key, value := range req.params {
		if name, ok := strings.CutSuffix(key, ".StringValue"); ok {
			attributes[strings.TrimPrefix(name, "MessageAttributes.")] = value
		}
	}
	m, err := a.enqueue(queueIn(req.params), req.params["MessageBody"], attributes)
	if err != nil {
		return nil, err
	}
	return wire.Object{"MessageId": m.id, "MD5OfMessageBody": m.checksum()}, nil
}

// receiveMessage never waits for a message, and returns bodies without their attributes.
func (a *Account) receiveMessage(req *request) (wire.Object, error) {
	limit := req.params.Int("MaxNumberOfMessages", 1)
	if limit < 1 || limit > 10 {
		return nil, badRequest("InvalidParameterValue", "MaxNumberOfMessages must be between 1 and 10")
	}
	messages, err := a.findQueue(queueIn(req.params))
	now := time.Now()
	visible := keep(messages, func(m *queued) bool { return !now.Before(m.hiddenUntil) })
	return wire.Object{"Messages": convert(visible[:min(limit, len(visible))], func(m *queued) wire.Object {
		m.hiddenUntil = now.Add(time.Duration(req.params.Int("VisibilityTimeout", 30)) * time.Second)
		return wire.Object{"MessageId": m.id, "ReceiptHandle": m.id, "Body": m.Body, "MD5OfBody": m.checksum()}
	})}, err
}

func (a *Account) deleteMessage(req *request) (wire.Object, error) {
	messages, err := a.findQueue(queueIn(req.params))
	if err == nil {
		a.queues[queueIn(req.params)] = keep(messages, func(m *queued) bool { return m.id != req.params["ReceiptHandle"] })
	}
	return wire.Object{}, err
}
