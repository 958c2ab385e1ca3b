package cloud

import (
	"io"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// WholeAnswers keeps a client from cutting off an answer that comes quickly.
//
// The SDK closes a request's body as soon as the answer begins, and the body's WriteTo then returns io.EOF. If net/http has yet to
// check that the body is used up, it takes that for a failure and closes the connection. Without WriteTo it calls Read, where
// io.EOF is the proper end.
func WholeAnswers(client aws.HTTPClient) aws.HTTPClient {
	return smithyhttp.ClientDoFunc(func(request *http.Request) (*http.Response, error) {
		if request.Body != nil {
			request.Body = struct{ io.ReadCloser }{request.Body}
		}
		return client.Do(request)
	})
}
