package cloud

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/nodedrainer/node-drainer/internal/timing"
)

const (
	// A token is good for 15 minutes. Using it for five leaves room for clock skew and a long step.
	tokenUse = 5 * time.Minute
	// A token also dies with the session that signed it.
	sessionMargin = 2 * time.Minute

	emptyPayloadHash = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
)

// Token signs in to a cluster. It must not be used after UseUntil.
type Token struct {
	Value    string
	UseUntil time.Time
}

// Token assumes the role, and signs a token with it for the cluster of the given ID.
func (a *Account) Token(ctx context.Context, roleARN, clusterID string, now time.Time) (Token, error) {
	provider := stscreds.NewAssumeRoleProvider(sts.NewFromConfig(a.config), roleARN, func(o *stscreds.AssumeRoleOptions) {
		o.RoleSessionName = "node-drainer"
	})
	credentials, err := provider.Retrieve(ctx)
	if err != nil {
		return Token{}, err
	}
	return signToken(ctx, credentials, a.config.Region, clusterID, now)
}

// signToken builds the request itself. The SDK's presigner would follow an overridden endpoint and
// leave out X-Amz-Expires, and the server accepts neither.
func signToken(ctx context.Context, credentials aws.Credentials, region, clusterID string, now time.Time) (Token, error) {
	endpoint, err := sts.NewDefaultEndpointResolverV2().ResolveEndpoint(ctx, sts.EndpointParameters{Region: &region})
	if err != nil {
		return Token{}, fmt.Errorf("find STS in %s: %w", region, err)
	}
	url := "https://" + endpoint.URI.Host + "/?Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Expires=60"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return Token{}, fmt.Errorf("make a token: %w", err)
	}
	request.Header.Set("x-k8s-aws-id", clusterID)
	signed, _, err := v4.NewSigner().PresignHTTP(ctx, credentials, request, emptyPayloadHash, "sts", region, now)
	if err != nil {
		return Token{}, fmt.Errorf("sign a token: %w", err)
	}
	// Round drops the monotonic reading, which may stand still while a function is frozen.
	token := Token{Value: "k8s-aws-v1." + base64.RawURLEncoding.EncodeToString([]byte(signed)), UseUntil: now.Round(0).Add(tokenUse)}
	if credentials.CanExpire {
		token.UseUntil = timing.Earliest(token.UseUntil, credentials.Expires.Add(-sessionMargin))
	}
	return token, nil
}
