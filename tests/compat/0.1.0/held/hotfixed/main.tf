variable "word" { default = "old" }
resource "undrift_file" "word" {
  path    = "word.txt"
  content = var.word
}
