package config_test

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/nodedrainer/node-drainer/internal/config"
)

// settings.json is what the release itself made of its drainer.yaml, which has every key.
func TestTheReleasedSettingsMeanWhatTheyMeant(t *testing.T) {
	const released = "../../../testdata/d6cd57b/"
	got, err := load(sample(t, released+"drainer.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	want := config.Defaults()
	if err := json.Unmarshal([]byte(sample(t, released+"settings.json")), &want); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v, %v", got, want, err)
	}
}
