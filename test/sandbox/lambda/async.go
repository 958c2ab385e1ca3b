package lambda

import (
	"errors"
	"net/http"
	"strconv"
	"time"
)

const maxRequeueDelay = 5 * time.Minute

// InvokeAsync queues an event. The channel closes when Lambda is done with it: it was handled,
// or its retries are used up.
func (s *Service) InvokeAsync(function string, payload []byte) (done <-chan struct{}, err error) {
	f, err := s.lookUp(function)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, errService
	}
	config, ok := s.async[f.Name]
	if !ok {
		config = DefaultAsyncConfig
	}
	finished := make(chan struct{})
	s.workers.Go(func() {
		defer close(finished)
		s.deliver(f, config, payload)
	})
	return finished, nil
}

// deliver retries a function's errors a fixed number of times, and the service's own, such as
// throttling, until the event is too old.
func (s *Service) deliver(f *Function, config AsyncConfig, payload []byte) {
	requestID, expiry := newRequestID(), time.Now().Add(config.MaxAge)
	requeueDelay := min(time.Second, s.opts.AsyncRetryDelay)
	for failures := 0; ; {
		result, err := s.attempt(Call{Function: f.Name, Payload: payload, Async: true}, requestID)
		status, message := http.StatusOK, result.ErrorMessage
		var delay time.Duration
		var refusal *Error
		switch {
		case s.ctx.Err() != nil:
			return
		case errors.As(err, &refusal):
			if refusal.Status == http.StatusNotFound {
				return
			}
			status, message = refusal.Status, refusal.Message
			delay, requeueDelay = requeueDelay, min(2*requeueDelay, maxRequeueDelay)
		case result.Failed:
			failures++
			delay = time.Duration(failures) * s.opts.AsyncRetryDelay
		default:
			return
		}
		if failures > config.Retries || time.Now().Add(delay).After(expiry) {
			s.deadLetter(f, payload, map[string]string{"RequestID": requestID, "ErrorCode": strconv.Itoa(status), "ErrorMessage": message})
			return
		}
		if !s.sleep(delay) {
			return
		}
	}
}

func (s *Service) deadLetter(f *Function, payload []byte, attributes map[string]string) {
	if f.DeadLetterARN != "" && s.opts.DeadLetter != nil && s.opts.Account.Allowed(f.Role, "sqs:SendMessage", f.DeadLetterARN) {
		s.opts.DeadLetter(f.DeadLetterARN, string(payload), attributes)
	}
}
