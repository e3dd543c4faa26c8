package sim

func (q *request) describeAccountAttributes() {
	writeList(&q.out, "accountAttributeSet", []string{"supported-platforms"}, func(name string) {
		q.out.text("attributeName", name)
		writeList(&q.out, "attributeValueSet", []string{"VPC"}, func(value string) {
			q.out.text("attributeValue", value)
		})
	})
}
