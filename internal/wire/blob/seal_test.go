package blob_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/blob"
)

func TestASealedNameAndAPlainOneOfFormat1LeadToTheSameFile(t *testing.T) {
	key, name := blob.NewKey(), blob.Name([]byte("password: hunter2"))
	sealed, err := key.Seal(name)
	require.NoError(t, err)
	assert.NotContains(t, sealed, strings.TrimPrefix(name, "sha256-"))
	for _, ref := range []string{sealed, name} {
		opened, err := blob.Unseal(ref, func(keyName string) ([]byte, error) {
			assert.Equal(t, blob.Name(key), keyName)
			return key, nil
		})
		require.NoError(t, err)
		assert.Equal(t, name, opened)
	}
	_, err = key.Seal("sha256-abc")
	assert.ErrorContains(t, err, "64 hexadecimal digits")
}
