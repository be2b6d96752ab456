package operator

import (
	"context"
	"fmt"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

func TestAListIsReadInPagesAndStripped(t *testing.T) {
	const total = 2*pageSize + 1
	pages := 0
	server := &cache.ListWatch{
		ListWithContextFunc: func(_ context.Context, o metav1.ListOptions) (runtime.Object, error) {
			pages++
			page := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}}
			i, _ := strconv.Atoi(o.Continue)
			for ; i < total && len(page.Items) < int(o.Limit); i++ {
				page.Items = append(page.Items, corev1.Pod{
					ObjectMeta: metav1.ObjectMeta{
						Name:          fmt.Sprint(i),
						ManagedFields: make([]metav1.ManagedFieldsEntry, 1),
					},
					Spec: corev1.PodSpec{Containers: make([]corev1.Container, 1)},
				})
			}
			if i < total {
				page.Continue = fmt.Sprint(i)
			}
			return page, nil
		},
	}
	object, err := listStripped(t.Context(), server)
	if err != nil {
		t.Fatal(err)
	}
	list := object.(*corev1.PodList)
	if pages != 3 || len(list.Items) != total || list.ResourceVersion != "7" || list.Continue != "" {
		t.Fatalf("%d pods in %d pages: %+v", len(list.Items), pages, list.ListMeta)
	}
	for i, pod := range list.Items {
		if pod.Name != fmt.Sprint(i) || pod.ManagedFields != nil || pod.Spec.Containers != nil {
			t.Fatalf("item %d is %+v", i, pod)
		}
	}
}
