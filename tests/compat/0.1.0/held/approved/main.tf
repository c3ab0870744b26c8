variable "word" { default = "new" }
resource "undrift_file" "word" {
  path    = "word.txt"
  content = var.word
}
