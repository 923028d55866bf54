package view

// Paging asks for one page of a list.
type Paging struct {
	// Page counts from 1.
	Page, Size int
}

// List is one page of a list.
type List[T any] struct {
	Items []T `json:"items"`
	Total int `json:"total"`
	Page  int `json:"page"`
	Pages int `json:"pages"`
}

// paged makes the items of one page only. A page past the end is empty.
func paged[From, To any](all []From, paging Paging, item func(From) To) List[To] {
	list := List[To]{Items: []To{}, Total: len(all), Page: paging.Page, Pages: max((len(all)+paging.Size-1)/paging.Size, 1)}
	start := min((paging.Page-1)*paging.Size, len(all))
	for _, from := range all[start:min(start+paging.Size, len(all))] {
		list.Items = append(list.Items, item(from))
	}
	return list
}

func firstPage(size int) Paging { return Paging{Page: 1, Size: size} }

func itself[T any](item T) T { return item }

func where[T any](all []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
