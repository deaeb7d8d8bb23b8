package settings_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/settings"
)

func TestWebhooksComeFromTheFileFromFilesAndFromVariables(t *testing.T) {
	s := mustLoad(t, nil, values{"MUSTER_NOTIFY_2_URL": "https://b.example/2", "MUSTER_NOTIFY_4_URL_FILE": "d"}, values{
		"muster.yaml": "notify:\n- {url_file: a, events: [Finished, lost]}\n- {format: Slack, events: approval}",
		"a":           "\ufeffhttps://a.example/1\r\n", "d": "https://d.example/4",
	})
	assert.Equal(t, []settings.Webhook{
		{Number: 1, URL: "https://a.example/1", Events: []string{"finished", "lost"}, Format: "cloudevents"},
		{Number: 2, URL: "https://b.example/2", Events: []string{"approval"}, Format: "slack"},
		{Number: 4, URL: "https://d.example/4", Events: []string{"finished", "approval", "lost"}, Format: "cloudevents"},
	}, s.Notify)
	assert.Len(t, mustLoad(t, nil, values{"MUSTER_NOTIFY_URL": "https://a.example/1"}, nil).Notify, 1)
	assert.Nil(t, mustLoad(t, nil, nil, nil).Notify)
	assert.Equal(t, []settings.Webhook{}, mustLoad(t, nil, nil, values{"muster.yaml": "notify: []"}).Notify)
}

func TestABadWebhookIsExplainedWithoutItsURL(t *testing.T) {
	const url = "https://a.example/hunter2"
	for text, want := range map[string]string{
		url:                          "muster.yaml:1: notify must be a list",
		"{url: " + url + "}":         "notify must be a list",
		"[" + url + "]":              "notify.1 must be a map",
		"[{url:" + url + "}]":        "is not a setting",
		"[{url: a.example/hunter2}]": "notify.1.url: must be one URL",
		"[{url: '" + url + "%zz'}]":  "must be one URL",
		"[{url_file: " + url + "}]":  "cannot read the file",
		"[{url: " + url + ", events: " + url + "}]": "notify.1.events: must list",
		"[{url: " + url + ", events: []}]":          "notify.1.events is empty",
		"[{url: " + url + ", format: " + url + "}]": "must be cloudevents or slack",
		"[{url: " + url + "}, {url: " + url + "}]":  "webhook 2 repeats",
		"[{format: slack}]":                         "muster.yaml:1: webhook 1 needs url, url_file or MUSTER_NOTIFY_1_URL",
	} {
		_, err := load(t, nil, nil, values{"muster.yaml": "notify: " + text})
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
