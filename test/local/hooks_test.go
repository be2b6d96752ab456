package local_test

import (
	"slices"
	"strings"
	"testing"
)

func TestHooksTakeTheirModulesAndNothingElse(t *testing.T) {
	u := newUser(t)
	for _, name := range append([]string{"own/__init__.py", "own/text.py", "own/unused.py"}, credentialFiles...) {
		u.write(name, "")
	}
	u.write("own/rows.py", "from . import text\n")
	u.write("losses.py", "import own.text\nKEY = 'apikey.txt'\n")
	u.write("rows.jsonl", `{"text": "a"}`)
	recipe := u.write("r.yaml", rayRecipe+"tutti: {preprocess: 'own/rows.py:f', loss: 'losses.py:g'}\n")
	workingDir, notices := u.sendToRay(recipe)
	names, contents := u.unzip(workingDir)
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, "inputs/1/") })
	top := strings.TrimSuffix(names[0], "losses.py")
	if got := strings.ReplaceAll(strings.Join(names, " "), top, ""); got !=
		"losses.py own/__init__.py own/rows.py own/text.py" {
		t.Errorf("Ray gets %s", got)
	}
	u.contains(string(contents["job/recipe/recipe.json"]), top+"own/rows.py", top+"losses.py")
	u.contains(notices, "apikey.txt (looks like a credential")
	_, notices = u.dryRun(recipe, "--on", "k8s")
	u.contains(notices, "losses.py, own/__init__.py, own/rows.py, own/text.py", "--include '/own/text.py'")
}
