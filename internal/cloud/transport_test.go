package cloud

import (
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"
)

// closedBody is the SDK's request body as net/http finds it when the answer has begun first: sent whole, and then closed.
type closedBody struct{ io.ReadCloser }

func (closedBody) WriteTo(io.Writer) (int64, error) { return 0, io.EOF }

func TestAQuickAnswerDoesNotCostItsConnection(t *testing.T) {
	config := openOn(t, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }).Config()
	wrote := make(chan error, 1)
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		WroteRequest: func(info httptrace.WroteRequestInfo) { wrote <- info.Err },
	})
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, *config.BaseEndpoint, strings.NewReader("Action=Describe"))
	if err != nil {
		t.Fatal(err)
	}
	request.Body = closedBody{request.Body}
	response, err := config.HTTPClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if err := <-wrote; err != nil {
		t.Errorf("net/http closes the connection, since it saw %v", err)
	}
}
