package local_test

import (
	"testing"

	"tutti.dev/tutti/internal/model/serve"
)

func TestAServerWithoutGPUsIsShownNoneAndIsAnnounced(t *testing.T) {
	u := newUser(t)
	u.write("model/config.json", "{}")
	u.withTrainer(`echo "[$CUDA_VISIBLE_DEVICES]" > devices; cp "$3" request.json
echo '{"tutti": 1, "event": "ready", "message": "model"}'`)
	u.env = append(u.env, "CUDA_VISIBLE_DEVICES=3")
	out, _ := u.tutti(0, "serve", "./model", "--gpus", "0", "--port", "0", "-o", "json")
	var (
		endpoint serve.Endpoint
		request  serve.Request
	)
	u.decode(out, &endpoint)
	u.decode(u.read("request.json"), &request)
	if request.Engine != serve.Transformers || u.read("devices") != "[]\n" {
		t.Errorf("the engine is %s, with the devices %s", request.Engine, u.read("devices"))
	}
	if request.Port == 0 || endpoint.URL != serve.Origin("127.0.0.1", request.Port)+"/v1" {
		t.Errorf("it listens on %d, and announces %s", request.Port, endpoint.URL)
	}
}
