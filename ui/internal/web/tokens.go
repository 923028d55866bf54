package web

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"purlin.dev/purlin/engine/api/v1alpha1"
)

const (
	// trustFor is how long a token is not asked about again, and so how long a revoked one still works.
	trustFor         = 30 * time.Second
	reviewsPerSecond = 20
)

var (
	// ErrUnknownToken means that there is no token, or that the cluster does not know it.
	ErrUnknownToken = errors.New("a valid Kubernetes token is needed")
	// ErrNotAllowed means that the token's user may not list Decisions.
	ErrNotAllowed = errors.New("may not list decisions.purlin.dev")

	errTooManyReviews = errors.New("too many tokens are being tried; wait a second and try again")
)

// Review accepts a token by returning nil.
type Review func(ctx context.Context, token string) error

// ClusterReview asks the API server whose token it is, and whether that user may list Decisions.
func ClusterReview(cluster kubernetes.Interface) Review {
	return func(ctx context.Context, token string) error {
		who, err := cluster.AuthenticationV1().TokenReviews().Create(ctx,
			&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("asking the API server about the token: %w", err)
		}
		if !who.Status.Authenticated {
			return fmt.Errorf("%w; the cluster does not accept this one, which may have expired", ErrUnknownToken)
		}
		user := who.Status.User
		access := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "list", Group: v1alpha1.GroupVersion.Group, Resource: "decisions"},
		}}
		for key, values := range user.Extra {
			access.Spec.Extra[key] = authorizationv1.ExtraValue(values)
		}
		if access, err = cluster.AuthorizationV1().SubjectAccessReviews().Create(ctx, access, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("asking the API server about the user's rights: %w", err)
		}
		if !access.Status.Allowed {
			return fmt.Errorf("%s %w; bind it to a ClusterRole that may", user.Username, ErrNotAllowed)
		}
		return nil
	}
}

// tokenCache spares the API server: accepted tokens are remembered by digest, and the rest are rationed.
type tokenCache struct {
	review  Review
	now     func() time.Time
	limiter *rate.Limiter

	mu      sync.Mutex
	trusted map[[sha256.Size]byte]time.Time
}

func newTokenCache(review Review, now func() time.Time) *tokenCache {
	return &tokenCache{review: review, now: now, limiter: rate.NewLimiter(reviewsPerSecond, reviewsPerSecond), trusted: map[[sha256.Size]byte]time.Time{}}
}

func (c *tokenCache) check(ctx context.Context, token string) error {
	if token == "" {
		return ErrUnknownToken
	}
	digest, now := sha256.Sum256([]byte(token)), c.now()
	c.mu.Lock()
	checked, known := c.trusted[digest]
	c.mu.Unlock()
	if known && now.Sub(checked) < trustFor {
		return nil
	}
	// A token that was good is outside the ration, so that a stranger's guesses lock out nobody who is signed in.
	if !known && !c.limiter.AllowN(now, 1) {
		return errTooManyReviews
	}
	err := c.review(ctx, token)
	c.mu.Lock()
	defer c.mu.Unlock()
	if delete(c.trusted, digest); err == nil {
		maps.DeleteFunc(c.trusted, func(_ [sha256.Size]byte, checked time.Time) bool { return now.Sub(checked) > time.Hour })
		c.trusted[digest] = now
	}
	return err
}
